"""A stand-in for GitHub's REST API on loopback, which enforces GitHub's documented limits."""

import json
import re
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

REPOSITORY = "Example/Toy"
TOKEN = "personal-token"
APP_ID = "4242"
CONCLUSIONS = {"action_required", "cancelled", "failure", "neutral", "success", "skipped"}


class Refusal(Exception):
    def __init__(self, status, message, headers=None):
        self.status, self.message, self.headers = status, message, headers or {}


def now_text():
    return f"{datetime.now(UTC):%FT%TZ}"


class GitHub:
    def __init__(self):
        self.statuses, self.reactions, self.calls = [], [], []
        self.check_runs, self.comments, self.pulls = {}, {}, {}
        self.permissions = {"maintainer": "write", "visitor": "read"}
        self.app_permissions = {"checks": "write", "pull_requests": "write"}
        # What a careful client never causes: a 422, or a call during a rate limit.
        self.violations = []
        # Patterns of "METHOD path", with the status to answer instead, or after doing the work.
        self.failing, self.losing_answers = {}, {}
        self.page_size = 100
        self.installation_tokens = set()
        self._limit = None
        self._key = None
        self._ids = count(1001)
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _handler_for(self))
        # Where GitHub Enterprise Server has it.
        self.url = f"http://127.0.0.1:{self._server.server_port}/api/v3"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def new_app_key(self):
        self._key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
        form = serialization.PrivateFormat.TraditionalOpenSSL
        plain = serialization.NoEncryption()
        return self._key.private_bytes(serialization.Encoding.PEM, form, plain).decode()

    def limit_rate(self, seconds, status=403, header="x-ratelimit-reset"):
        """From the next call on."""
        self._limit = {"seconds": seconds, "status": status, "header": header, "until": None}

    def lift_limit(self):
        self._limit = None

    def add_comment(self, number, login, body):
        comment_id, at = next(self._ids), now_text()
        self.comments[comment_id] = {
            "id": comment_id,
            "body": body,
            "user": {"login": login},
            "issue_url": f"{self.url}/repos/{REPOSITORY}/issues/{number}",
            "created_at": at,
            "updated_at": at,
        }
        return self.comments[comment_id]

    def own_comments(self):
        return [each["body"] for each in self.comments.values() if each["user"]["login"] == "bot"]

    def status_of(self, sha):
        return next((each for each in reversed(self.statuses) if each["sha"] == sha), None)

    def check_run_of(self, sha):
        newest_first = reversed(self.check_runs.values())
        return next((each for each in newest_first if each["head_sha"] == sha), None)

    def answer(self, method, target, headers, body):
        url = urlsplit(target)
        line = f"{method} {url.path.removeprefix('/api/v3')}"
        with self._lock:
            self.calls.append(line)
            try:
                self._refuse_if_limited(line)
                _refuse_if_listed(self.failing, line)
                found = self._route(line, headers, body, dict(parse_qsl(url.query)))
                _refuse_if_listed(self.losing_answers, line)
            except Refusal as refusal:
                if refusal.status == 422:
                    self.violations.append(f"{line}: {refusal.message}")
                return refusal.status, {"message": refusal.message}, refusal.headers
            if isinstance(found, list):
                return self._page(found, url)
            return 201 if method == "POST" else 200, found, {}

    def _refuse_if_limited(self, line):
        if not (limit := self._limit):
            return
        if limit["until"] is None:
            limit["until"] = int(time.time()) + limit["seconds"]
        elif time.time() < limit["until"]:
            self.violations.append(f"{line}: called during a rate limit")
        else:
            return
        by_reset = {"x-ratelimit-remaining": 0, "x-ratelimit-reset": limit["until"]}
        headers = (
            {"retry-after": limit["seconds"]} if limit["header"] == "retry-after" else by_reset
        )
        raise Refusal(limit["status"], "API rate limit exceeded", headers)

    def _page(self, items, url):
        query = dict(parse_qsl(url.query))
        page, size = int(query.get("page", 1)), min(int(query.get("per_page", 30)), self.page_size)
        following = f"{self.url}/repositories/1/list?{urlencode({**query, 'page': page + 1})}"
        link = {"Link": f'<{following}>; rel="next"'} if page * size < len(items) else {}
        return 200, items[(page - 1) * size : page * size], link

    def _route(self, line, headers, body, query):
        token = headers.get("Authorization", "").removeprefix("Bearer ")
        line = re.sub(f"(?i)/repos/{REPOSITORY}", "/repo", line)
        if line in ("GET /repo/installation", "POST /app/installations/7/access_tokens"):
            self._require_app(token)
            if line.startswith("GET"):
                return {"id": 7, "permissions": self.app_permissions}
            self.installation_tokens.add(fresh := f"installation-{next(self._ids)}")
            return {"token": fresh}
        if token != TOKEN and token not in self.installation_tokens:
            raise Refusal(401, "Bad credentials")
        if "/check-runs" in line and token == TOKEN:
            raise Refusal(403, "You must authenticate via a GitHub App.")
        routes = {
            r"GET /repo": lambda: {"full_name": REPOSITORY, "permissions": {"push": True}},
            r"GET /repo/collaborators/([^/]+)/permission": self._permission,
            r"GET /repo/pulls": lambda: [p for p in self.pulls.values() if p["state"] == "open"],
            r"GET /repo/pulls/(\d+)": lambda number: _found(self.pulls, number),
            r"POST /repo/statuses/([0-9a-f]{40})": lambda sha: self._add_status(sha, body),
            r"POST /repo/check-runs": lambda: self._save_check_run({"id": next(self._ids)}, body),
            r"PATCH /repo/check-runs/(\d+)": lambda pk: self._save_check_run(
                _found(self.check_runs, pk), body
            ),
            r"GET /repo/issues/comments": lambda: [
                each for each in self.comments.values() if each["updated_at"] >= query["since"]
            ],
            r"GET /repo/issues/(\d+)/comments": lambda number: [
                each for each in self.comments.values() if each["issue_url"].endswith(f"/{number}")
            ],
            r"POST /repo/issues/(\d+)/comments": lambda number: self.add_comment(
                number, "bot", _comment_body(body)
            ),
            r"PATCH /repo/issues/comments/(\d+)": lambda pk: self._edit_comment(pk, body),
            r"POST /repo/issues/comments/(\d+)/reactions": lambda pk: self._react(pk, body),
        }
        for pattern, route in routes.items():
            if match := re.fullmatch(pattern, line):
                return route(*match.groups())
        raise Refusal(404, "Not Found")

    def _require_app(self, token):
        try:
            claims = jwt.decode(token, self._key.public_key(), ["RS256"], issuer=APP_ID)
        except jwt.InvalidTokenError as error:
            raise Refusal(401, str(error)) from error
        if claims["exp"] > time.time() + 600:
            raise Refusal(401, "'Expiration time' claim ('exp') is too far in the future")

    def _permission(self, login):
        if login not in self.permissions:
            raise Refusal(404, f"{login} is not a user")
        return {"permission": self.permissions[login]}

    def _add_status(self, sha, body):
        _require(body["state"] in ("error", "failure", "pending", "success"), "state")
        _require(len(body["description"]) <= 140, "description is too long")
        _require(max(body["description"]) <= "\uffff", "description has 4-byte Unicode")
        _require(sum(each["sha"] == sha for each in self.statuses) < 1000, "too many statuses")
        self.statuses.append({"sha": sha, **body})
        return self.statuses[-1]

    def _save_check_run(self, earlier, body):
        saved = {**earlier, **body}
        _require({"name", "head_sha"} <= saved.keys(), "name and head_sha are required")
        _require(saved["status"] in ("queued", "in_progress", "completed"), "status")
        is_completed = saved["status"] == "completed"
        _require(is_completed == (saved.get("conclusion") in CONCLUSIONS), "conclusion")
        _require(saved["output"]["title"], "title")
        _require(len(saved["output"]["summary"].encode()) <= 65535, "summary is too long")
        self.check_runs[saved["id"]] = saved
        return saved

    def _edit_comment(self, pk, body):
        comment = _found(self.comments, pk)
        comment.update(body=_comment_body(body), updated_at=now_text())
        return comment

    def _react(self, pk, body):
        self.reactions.append((_found(self.comments, pk)["id"], body["content"]))
        return body


def _found(rows, pk):
    if int(pk) not in rows:
        raise Refusal(404, "Not Found")
    return rows[int(pk)]


def _require(holds, what):
    if not holds:
        raise Refusal(422, f"Validation failed: {what}")


def _comment_body(body):
    _require(len(body["body"]) <= 65536, "body is too long")
    return body["body"]


def _refuse_if_listed(patterns, line):
    for pattern, status in list(patterns.items()):
        if re.search(pattern, line):
            raise Refusal(status, "Planted failure")


def _handler_for(github):
    class Handler(BaseHTTPRequestHandler):
        disable_nagle_algorithm = True

        def log_message(self, *args):
            pass

        def respond(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, value, headers = github.answer(
                self.command, self.path, self.headers, json.loads(sent or "null")
            )
            data = json.dumps(value).encode()
            self.send_response(status)
            for name, text in {**headers, "Content-Length": len(data)}.items():
                self.send_header(name, str(text))
            self.end_headers()
            self.wfile.write(data)

        do_GET = do_POST = do_PATCH = respond

    return Handler
