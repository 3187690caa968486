"""Passes each request to the next of its upstreams, after a pause.

Usage: toy_router.py PORT PAUSE_MS URL...
"""

import shutil
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle
from urllib.request import urlopen

port, pause_ms, *urls = sys.argv[1:]
upstreams = cycle(urls)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        time.sleep(int(pause_ms) / 1000)
        self.send_response(200)
        self.end_headers()
        with urlopen(next(upstreams) + self.path, body) as answer:
            shutil.copyfileobj(answer, self.wfile, 1)


ThreadingHTTPServer(("127.0.0.1", int(port)), Handler).serve_forever()
