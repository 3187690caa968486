"""How long other writers wait on SQLite while 50 commits are pushed to 200 scenarios.

Exits 1 if a write waited over a second, or a run is missing.
"""

import contextlib
import io
import sqlite3
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.webhooks import add_commits
from tests.support.repositories import Repository
from tests.support.service import Service

COMMITS, SCENARIOS = 50, 200
LONGEST_WAIT_S = 1
TIME_LIMIT_S = 240

SUITE = """
[project]
name = "toy"
repo = "repo"
poll_s = 1

[targets.toy]
kind = "command"
command = "true"
""" + "".join(f'[scenarios.chat-{number}]\nsubject = "toy"\n' for number in range(SCENARIOS))


def waits_until(database, runs):
    """Take the write lock again and again, until that many runs are stored."""
    waits_s, deadline = [], time.monotonic() + TIME_LIMIT_S
    while database.execute("SELECT count(*) FROM dashboard_run").fetchone()[0] < runs:
        began = time.monotonic()
        if began > deadline:
            sys.exit(f"{runs:,} runs were not queued within {TIME_LIMIT_S} s.")
        database.execute("BEGIN IMMEDIATE")
        waits_s.append(time.monotonic() - began)
        database.execute("COMMIT")
        time.sleep(0.1)
    return waits_s


def main():
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        repository = Repository(folder / "repo")
        tip = repository.commit("Start")
        # The service prints its log as it stops.
        stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
        service = stack.enter_context(Service(folder / "home"))
        service.up("--no-worker")
        suite = {"suite": SUITE, "folder": str(folder)}
        service.http.post("/api/v1/projects", json=suite).raise_for_status()
        database = sqlite3.connect(service.home / "perfci.sqlite3", timeout=TIME_LIMIT_S)
        stack.callback(database.close)
        waits_until(database, SCENARIOS)
        began = time.monotonic()
        add_commits(repository, "refs/heads/main", tip, COMMITS)
        waits_s = waits_until(database, SCENARIOS * (COMMITS + 1))
        print(
            f"{COMMITS * SCENARIOS:,} runs queued in {time.monotonic() - began:.0f} s; the longest "
            f"of {len(waits_s)} other writes waited {max(waits_s):.2f} s"
        )
    sys.exit(0 if max(waits_s) <= LONGEST_WAIT_S else 1)


if __name__ == "__main__":
    main()
