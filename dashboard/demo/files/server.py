"""Streams completions from an engine. Run by itself, it serves the plain engine."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from engine import VERSION, Engine, Request


class Server(ThreadingHTTPServer):
    request_queue_size = 128


def serve(engine: Engine, port: int) -> None:
    class Handler(BaseHTTPRequestHandler):
        disable_nagle_algorithm = True

        def log_request(self, *args: object, **kwargs: object) -> None:
            pass

        def do_GET(self) -> None:
            self.send_response(200 if self.path == "/health" else 404)
            self.end_headers()

        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = Request(body["max_tokens"])
            engine.add_request(request)
            self.send_response(200)
            self.end_headers()
            for left in reversed(range(request.max_tokens)):
                choice = {"text": request.texts.get(), "finish_reason": None if left else "length"}
                self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
            self.wfile.write(b"data: [DONE]\n\n")

    print(f"{type(engine).__name__} on engine {VERSION}, port {port}")
    threading.Thread(target=engine.run, name="engine", daemon=True).start()
    Server(("127.0.0.1", port), Handler).serve_forever()


if __name__ == "__main__":
    serve(Engine(), int(sys.argv[1]))
