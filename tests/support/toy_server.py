"""A completions server whose speed and faults come from a JSON file in its checkout.

Usage: toy_server.py PORT [SETTINGS.json]
"""

import json
import os
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

settings = json.loads(Path(sys.argv[2] if len(sys.argv) > 2 else "speed.json").read_text())
served = count(1)


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_GET(self):
        self.send_response(503 if settings.get("never_ready") else 200)
        self.end_headers()

    def do_POST(self):
        began = time.monotonic()
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if next(served) % settings.get("fail_every", 10**9) == 0:
            self.send_error(500, settings.get("fail_with", "planted failure"))
            return
        self.send_response(200)
        self.end_headers()
        tokens = request["max_tokens"]
        for index in range(tokens):
            due_ms = settings.get("ttft_ms", 20) + index * settings.get("tpot_ms", 10)
            time.sleep(max(0, began + due_ms / 1000 - time.monotonic()))
            spun_s = time.thread_time() + settings.get("spin_ms", 0) / 1000
            while time.thread_time() < spun_s:
                pass
            if index == settings.get("stall_at"):
                time.sleep(600)
            finish_reason = "length" if index == tokens - 1 else None
            text = settings.get("word", " word")
            self.send({"choices": [{"text": text, "finish_reason": finish_reason}]})
        self.send({"choices": [], "usage": {"completion_tokens": tokens}})
        self.wfile.write(b"data: [DONE]\n\n")

    def send(self, event):
        self.wfile.write(b"data: " + json.dumps(event).encode() + b"\n\n")


if "exit_with" in settings:
    sys.exit(settings["exit_with"])
print("toy server starting", settings, flush=True)
ThreadingHTTPServer.request_queue_size = 128
ThreadingHTTPServer(
    (os.environ.get("LISTEN_ON", "127.0.0.1"), int(sys.argv[1])), Handler
).serve_forever()
