"""Loopback stand-ins for what perfci downloads from: a remote, an index and a model hub."""

import hashlib
import json
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


@contextmanager
def serving(answer):
    """`answer(path)` gives a status, a body and headers. Yields the server's URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            status, body, headers = answer(urlsplit(self.path).path)
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def answering(status):
    return serving(lambda _: (status, b"", {}))


@contextmanager
def refusing():
    """A port that is ours, on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@contextmanager
def hanging():
    """Takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


class Hub:
    """The routes of the Hugging Face hub that a download uses, for the one model org/model."""

    def __init__(self):
        # By revision: each file's text, by name.
        self.revisions = {}
        self.status = 200

    def __call__(self, path):
        if self.status != 200:
            return self.status, b"", {}
        for revision, files in self.revisions.items():
            sha = _sha(revision)
            for named in (revision, sha):
                if path == f"/api/models/org/model/revision/{named}":
                    siblings = [{"rfilename": name} for name in files]
                    return _json({"id": "org/model", "sha": sha, "siblings": siblings})
                if path == f"/api/models/org/model/tree/{named}":
                    return _json([_entry(name, text) for name, text in files.items()])
                if text := files.get(path.removeprefix(f"/org/model/resolve/{named}/")):
                    return 200, text.encode(), {"ETag": f'"{_sha(text)}"', "X-Repo-Commit": sha}
        return 404, b"", {"X-Error-Code": "RevisionNotFound"}


def _sha(text):
    return hashlib.sha1(text.encode()).hexdigest()


def _entry(name, text):
    return {"type": "file", "path": name, "size": len(text), "oid": _sha(text)}


def _json(value):
    return 200, json.dumps(value).encode(), {"Content-Type": "application/json"}
