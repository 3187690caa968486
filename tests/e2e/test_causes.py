"""Causes that stacks miss, from a real launch of each side to the diagnosis."""

import sys

import pytest

from workers.runner import profiles
from workers.standalone.runner import Standalone

SERVER = """
import argparse, collections, gc, json, threading, time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

parser = argparse.ArgumentParser()
parser.add_argument("port", type=int)
for flag, default in {"-j": 64, "-hold": 0, "-keep": 0, "-tidy": 0}.items():
    parser.add_argument(flag, type=int, default=default)
flags = parser.parse_args()
slots, counted, kept = threading.Semaphore(flags.j), collections.Counter(), []
heap = [[] for _ in range(100_000)]

def tidy():
    gc.collect()

class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        for name, value in list(counted.items()):
            self.wfile.write(f"vllm:e2e_request_latency_seconds_{name} {value}\\n".encode())

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        time.sleep(flags.hold / 1000)
        began = time.monotonic()
        kept.append(b"x" * flags.keep)
        if flags.tidy:
            tidy()
        self.send_response(200)
        self.end_headers()
        with slots:
            for left in reversed(range(request["max_tokens"])):
                time.sleep(0.02)
                choice = {"text": " word", "finish_reason": None if left else "length"}
                self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\\n\\n".encode())
        counted.update(sum=time.monotonic() - began, count=1)
        self.wfile.write(b"data: [DONE]\\n\\n")

ThreadingHTTPServer(("127.0.0.1", flags.port), Handler).serve_forever()
"""
SUITE = """
[targets.healthy]
kind = "command"
command = "{python} server.py {{port}}"

[targets.faulty]
extends = "healthy"
args = "{flags}"

[scenarios.small]
subject = "faulty"
reference = "healthy"
workload = {{ concurrency = 4, requests = 20, warmup_requests = 4, output_tokens = 12 }}
"""


@pytest.mark.parametrize(
    ("flags", "kind", "words"),
    [
        ("-j 2", "concurrency-cap", "Only 2 streams are served at once, of 4 offered"),
        ("-hold 400", "outside-engine", "between the client and the engine"),
        ("-keep 4000000", "memory-growth", "with each request served"),
        ("-tidy 1", "gc-pauses", "holds server.py"),
    ],
)
def test_a_profile_run_names_the_cause_and_the_one_flag(tmp_path, monkeypatch, flags, kind, words):
    monkeypatch.setattr(profiles, "MIN_SAMPLING_S", 0)
    (tmp_path / "server.py").write_text(SERVER)
    (tmp_path / "perfci.toml").write_text(SUITE.format(python=sys.executable, flags=flags))
    host = Standalone(tmp_path / "perfci.toml", (), "none")
    diagnosis = host.run(host.plan("profile", host.scenarios[0], head=""))[0].diagnosis
    assert words in {cause.kind: cause.summary for cause in diagnosis.causes}[kind]
    assert [setting.name for setting in diagnosis.settings] == flags.split()[:1]
    assert diagnosis.time_parts[0].name == "outside-engine"
