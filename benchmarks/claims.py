"""Scripted workers drain a queue through the real API, on PostgreSQL and Redis.

Each claims at its turn, renews its lease as a real worker does, and reports just before its next
turn. Exits 1 if a run was claimed twice, or never, or if it passes its own time limit.
"""

import argparse
import contextlib
import http.client
import json
import os
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import httpx
import numpy as np

from benchmarks.webhooks import add_commits
from perfci.system.processes import ProcessTree
from perfci.wire.claims import Offer, Renewal
from perfci.wire.results import Progress, RunResult, Testbed, Trial, Verdict
from tests.support.processes import eventually
from tests.support.repositories import Repository
from tests.support.service import PATIENCE_S, PERFCI, Service, postgres_server, redis_server
from workers.daemon.attempt import RENEW_EVERY_S

SCENARIOS = 20
COMMITS_AT_ONCE = 25
MOST_WORKERS, MOST_RUNS = 400, 20_000
CALL_TIMEOUT_S = 15
# Beyond the time that the claims are meant to take: for starting, queueing and stopping.
SPARE_S = 120
TESTBED = Testbed(cpu="scripted", cpu_count=1)
RENEWAL = Renewal(progress=Progress(activity="round 1 of 1"))
METRICS = {"tpot_p50_ms": 20.0}

SUITE = """
[project]
name = "toy"
repo = "repo"
poll_s = 0

[targets.toy]
kind = "command"
command = "true"
""" + "".join(
    f'[scenarios.chat-{number}]\nsubject = "toy"\nwatch = ["tpot_p50_ms"]\n'
    for number in range(SCENARIOS)
)

# Set when any client fails, or time is up, so that all stop.
over = threading.Event()


class Client:
    def __init__(self, service, number, with_points):
        self._port, self._with_points = service.port, with_points
        self._headers = {
            "Authorization": f"Bearer {service.token}",
            "Content-Type": "application/json",
        }
        self._offer = Offer(identity=f"{number:x}", name=f"w{number}", testbed=TESTBED, gpus=(0,))
        self.runs, self.claim_ms, self.calls = [], [], 0

    def work(self, turns):
        try:
            self._work(turns)
        except BaseException:
            over.set()
            raise

    def _work(self, turns):
        _sleep_until(turns[0])
        for next_turn in turns[1:]:
            if over.is_set():
                return
            began = time.monotonic()
            held = self._call("POST", "claims", self._offer)
            self.claim_ms.append(1000 * (time.monotonic() - began))
            if held:
                self.runs.append(held["run"])
                self._carry_out(held, next_turn)

    def _carry_out(self, held, until):
        path = f"runs/{held['run']}/attempts/{held['attempt']}"
        while time.monotonic() + RENEW_EVERY_S < until and not over.wait(RENEW_EVERY_S):
            self._call("PUT", f"{path}/lease", RENEWAL)
        _sleep_until(until)
        if over.is_set():
            return
        if self._with_points:
            self._call("PUT", f"{path}/trial", _trial_of(held["plan"]["head"]))
        typical = {"head": METRICS} if self._with_points else {}
        verdict = Verdict(outcome="unchanged", rounds=int(self._with_points), typical=typical)
        self._call("PUT", f"{path}/result", RunResult(state="done", verdict=verdict))

    def _call(self, method, path, body):
        """A new connection each time, as a worker makes; httpx would take the service's CPU."""
        self.calls += 1
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=CALL_TIMEOUT_S)
        with contextlib.closing(connection):
            connection.request(method, f"/api/v1/{path}", body.model_dump_json(), self._headers)
            answer = connection.getresponse()
            content = answer.read()
        if answer.status not in (200, 204):
            raise RuntimeError(f"{method} {path} answered {answer.status}: {content[:200]}")
        return json.loads(content or "null")


def _trial_of(commit):
    return Trial(
        **{"round": 0, "arm": "head", "arms": ("head",), "target": "toy", "commit": commit},
        **{"metrics": METRICS, "completed": 1, "testbed": TESTBED, "started_at": datetime.now(UTC)},
    )


def _sleep_until(moment):
    over.wait(max(0, moment - time.monotonic()))


def queue_runs(service, folder, count):
    repository = Repository(folder / "repo")
    root = repository.commit("Start")
    shas = [root, *add_commits(repository, "refs/heads/main", root, count // SCENARIOS)]
    suite = {"suite": SUITE, "folder": str(folder)}
    service.http.post("/api/v1/projects", json=suite).raise_for_status()
    queued = []
    for start in range(0, len(shas) - 1, COMMITS_AT_ONCE):
        asked = {"revisions": f"{shas[start]}..{shas[: start + COMMITS_AT_ONCE + 1][-1]}"}
        answer = service.http.post("/api/v1/projects/toy/track", json=asked).raise_for_status()
        queued += answer.json()["queued"]
    return queued


def drain(service, queued, given):
    """True if each run was claimed once."""
    clients = [Client(service, number, given.points) for number in range(given.workers)]
    # At random moments, so that claims bunch up. The turn after a client's last ends its last run.
    began, chance = time.monotonic() + 1, random.Random(1)
    turns = sorted(began + chance.uniform(0, len(queued) / given.rate) for _ in queued)
    turns += [turns[-1] + number / given.rate for number in range(1, len(clients) + 1)]
    threading.stack_size(512 * 1024)
    with ThreadPoolExecutor(len(clients)) as pool:
        shares = [turns[number :: len(clients)] for number in range(len(clients))]
        try:
            list(pool.map(Client.work, clients, shares))
        finally:
            over.set()
    took_s = time.monotonic() - began
    claims = Counter(run for client in clients for run in client.runs)
    twice, never = sum(n > 1 for n in claims.values()), len(set(queued) - claims.keys())
    done_once = service.query("Run.objects.filter(state='done', attempt=1).count()")
    times_ms = [each for client in clients for each in client.claim_ms]
    p50, p95, p99, most = np.percentile(times_ms, [50, 95, 99, 100])
    claiming_s = took_s - len(clients) / given.rate
    print(
        f"{len(clients)} workers, {len(queued):,} runs: {len(times_ms) / claiming_s:.1f} claims "
        f"and {sum(client.calls for client in clients) / claiming_s:.0f} calls a second; "
        f"load average {os.getloadavg()[0]:.1f}\n"
        f"claimed twice: {twice}; never: {never}; done at the first attempt: {done_once:,}\n"
        f"claim: p50 {p50:.0f} ms, p95 {p95:.0f} ms, p99 {p99:.0f} ms, most {most:.0f} ms"
    )
    return not twice and not never and done_once == len(queued)


def give_up(*_):
    sys.exit("Stopped: it was told to, or has passed its time limit.")


def is_up(service):
    with contextlib.suppress(httpx.TransportError):
        return service.http.get("/healthz").is_success


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.claims", description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help=f"a multiple of {SCENARIOS}")
    parser.add_argument("--workers", type=int, default=200)
    parser.add_argument("--rate", type=float, default=20, help="claims a second, in total")
    parser.add_argument("--web-processes", default="2")
    parser.add_argument("--points", action="store_true", help="each run also adds to history")
    given = parser.parse_args()
    if min(given.runs, given.workers, given.rate) <= 0 or given.runs % SCENARIOS:
        parser.error(f"give numbers above 0, and as --runs a multiple of {SCENARIOS}.")
    if given.workers > MOST_WORKERS or given.runs > MOST_RUNS:
        parser.error(f"give at most {MOST_WORKERS} workers and {MOST_RUNS:,} runs.")
    signal.signal(signal.SIGTERM, give_up)
    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(round((given.runs + given.workers) / given.rate) + SPARE_S)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        settings = {
            "PERFCI_DATABASE_URL": stack.enter_context(postgres_server(fsync=True)),
            "PERFCI_BROKER_URL": stack.enter_context(redis_server()),
            "PERFCI_WEB_PROCESSES": given.web_processes,
        }
        service = stack.enter_context(Service(folder / "home", **settings))
        # In a tree of its own, which dies with this process however that ends.
        argv = [str(PERFCI), "up", "--no-worker", "--port", str(service.port)]
        stack.enter_context(ProcessTree(argv, env=service.env, log_path=folder / "service.log"))
        eventually(lambda: is_up(service) or time.sleep(0.2), PATIENCE_S)
        is_sound = drain(service, queue_runs(service, folder, given.runs), given)
    sys.exit(0 if is_sound else 1)


if __name__ == "__main__":
    main()
