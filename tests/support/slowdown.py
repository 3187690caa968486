"""A suite over the toy server, and a commit that slows it for a reason that a profile can find."""

import json

from tests.support.github import REPOSITORY

SUITE = f"""
[project]
name = "toy"
repo = "repo"
github = "{REPOSITORY}"
notify = ["perf@example.org"]
poll_s = 0

[targets.toy]
kind = "command"
command = "{{python}} server.py {{port}}"
ready = "/health"

[scenarios.chat]
subject = "toy"
gpus_per_instance = 0
rounds = 2
max_rounds = 15
min_effect_pct = 50
watch = ["tpot_p50_ms"]
workload = {{ concurrency = 1, requests = 2, warmup_requests = 0, output_tokens = 8 }}
"""

_AUDIT = """def audit_every_token():
    until = time.monotonic() + 0.06
    while time.monotonic() < until:
        pass


class Handler("""


def start_project(service, toy_repository):
    """Returns the first commit."""
    root = toy_repository.commit("Serve", {"speed.json": json.dumps({"tpot_ms": 15})})
    suite = toy_repository.path.with_name("perfci.toml")
    suite.write_text(SUITE)
    service.perfci("project", "add", suite)
    return root


def slow_files(toy_repository):
    text = (toy_repository.path / "server.py").read_text().replace("class Handler(", _AUDIT)
    send = "    def send(self, event):\n"
    return {"server.py": text.replace(send, f"{send}        audit_every_token()\n")}
