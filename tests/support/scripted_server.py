"""Small real HTTP servers whose answer is a function, for trying the load client."""

import json
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from itertools import count

from perfci.suite.workload import Workload
from workers.load.job import LoadJob

DONE = b"data: [DONE]\n\n"


def event(text=" word", finish_reason=None, **fields):
    choices = [] if text is None else [{"text": text, "finish_reason": finish_reason}]
    return b"data: " + json.dumps({"choices": choices, **fields}).encode() + b"\n\n"


def job_for(*urls, protocol="openai-completions", model="m", api_key=None, seed=1, **keys):
    keys = {"requests": 4, "output_tokens": 4, "prompt_tokens": 8} | keys
    return LoadJob(urls, protocol, Workload(**keys), model, seed, api_key=api_key)


def whole_stream(call):
    call.stream(*[event()] * call.body["max_tokens"], DONE)


class Call(BaseHTTPRequestHandler):
    """What an answer is given: `body`, `number` (from 1), and ways to reply."""

    def log_message(self, *args):
        pass

    def do_GET(self):
        if self.server.models is None:
            return self.send_error(404)
        time.sleep(self.server.listing_delay_s)
        return self.reply(200, json.dumps({"data": [{"id": name} for name in self.server.models]}))

    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.number = next(self.server.numbers)
        self.server.calls.append((self.body, self.headers, self.client_address[1], self.path))
        self.server.answer(self)

    def reply(self, status, text):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def begin(self):
        self.send_response(200)
        if self.protocol_version == "HTTP/1.1":
            self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()

    def send(self, data):
        chunked = self.protocol_version == "HTTP/1.1"
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data) if chunked else data)

    def stream(self, *parts):
        self.begin()
        for part in (*parts, b""):
            self.send(part)

    def hang(self):
        self.server.stopping.wait()


@contextmanager
def serving(
    answer=whole_stream, http="1.1", threaded=True, backlog=128, idle_s=None, models=None, tls=None
):
    """Yields the server, with its `url` and the `calls` that it has had."""

    class Server(ThreadingHTTPServer if threaded else HTTPServer):
        request_queue_size = backlog
        listing_delay_s = 0

        def handle_error(self, *args):
            if not isinstance(sys.exception(), OSError):
                super().handle_error(*args)

    handler = type("Handler", (Call,), {"protocol_version": f"HTTP/{http}", "timeout": idle_s})
    with Server(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        server.answer, server.models, server.calls, server.numbers = answer, models, [], count(1)
        server.stopping = threading.Event()
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.stopping.set()
            server.shutdown()
