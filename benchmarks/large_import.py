"""Memory, other writers' waits and the answer's size, for one large import through the API:
python -m benchmarks.large_import [--commits 2000] [--scenarios 50] [--metrics 1]

Exits 1 past 300 MB, if another write on SQLite waited over a second, or if a point is missing.
"""

import argparse
import os
import random
import resource
import signal
import sqlite3
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

from benchmarks.removal import LONGEST_WAIT_S, METRICS, TIME_LIMIT_S

MOST_MB = 300
MEMORY_CAP_BYTES = 4 * 2**30


def waits_until(done, path):
    """In another process: take the write lock again and again, until the file `done` exists."""
    waits_s, deadline = [0.0], time.monotonic() + TIME_LIMIT_S
    with closing(sqlite3.connect(path, timeout=TIME_LIMIT_S)) as database:
        while time.monotonic() < deadline and not done.exists():
            began = time.monotonic()
            database.execute("BEGIN IMMEDIATE")
            waits_s.append(time.monotonic() - began)
            database.execute("COMMIT")
            time.sleep(0.2)
    return waits_s


def measure(given, writer, home):
    from django.core.files.uploadedfile import SimpleUploadedFile
    from django.test import Client

    from benchmarks.webhooks import add_commits
    from dashboard.actions.projects import save_project
    from dashboard.models import Point, Token
    from tests.support.repositories import Repository
    from tests.support.stored import suite_text

    repository, noise = Repository(home / "repository"), random.Random(1)
    shas = add_commits(repository, "refs/heads/main", repository.commit(), given.commits)
    save_project(suite_text(repository), "perfci.toml", None)
    metrics = METRICS[: given.metrics]
    table = f"commit,scenario,{','.join(metrics)}\n" + "".join(
        f"{sha[:12]},chat-{scenario},{','.join(f'{noise.gauss(100, 1):.3f}' for _ in metrics)}\n"
        for sha in shas
        for scenario in range(given.scenarios)
    )
    form = {"files": SimpleUploadedFile("history.csv", table.encode())}
    headers = {"Authorization": f"Bearer {Token.issue('benchmark')}"}
    waiting = writer.submit(waits_until, home / "done", home / "perfci.sqlite3")
    began, began_cpu = time.monotonic(), time.process_time()
    try:
        answer = Client().post("/api/v1/projects/toy/imports", form, headers=headers)
    finally:
        (home / "done").touch()
    took_s, cpu_s = time.monotonic() - began, time.process_time() - began_cpu
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    rows, waits_s = len(shas) * given.scenarios, waiting.result()
    print(
        f"{rows:,} rows ({len(table) / 1e6:.1f} MB) in {took_s:.0f} s ({cpu_s:.0f} s of CPU): "
        f"status {answer.status_code}, an answer of {len(answer.content) / 1e6:.2f} MB, and a peak "
        f"of {peak_mb:.0f} MB. The longest of {len(waits_s)} other writes waited "
        f"{max(waits_s):.2f} s, at a load average of {os.getloadavg()[0]:.1f}."
    )
    is_whole = Point.objects.count() == rows * len(metrics)
    return is_whole and peak_mb <= MOST_MB and max(waits_s) <= LONGEST_WAIT_S


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--commits", type=int, default=2000)
    parser.add_argument("--scenarios", type=int, default=50)
    parser.add_argument("--metrics", type=int, default=1, choices=range(1, len(METRICS) + 1))
    given = parser.parse_args()
    signal.alarm(TIME_LIMIT_S)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP_BYTES, MEMORY_CAP_BYTES))
    with tempfile.TemporaryDirectory() as home, ProcessPoolExecutor(1) as writer:
        # Started now, so that it shares no connection with this process.
        writer.submit(int).result()
        for name in [name for name in os.environ if name.startswith("PERFCI_")]:
            del os.environ[name]
        os.environ["PERFCI_HOME"] = home
        from dashboard.bootstrap import start_django

        start_django()
        has_passed = measure(given, writer, Path(home))
    sys.exit(0 if has_passed else 1)


if __name__ == "__main__":
    main()
