"""How long other writers wait on SQLite while an import is withdrawn and a project is removed:
python -m benchmarks.removal [--commits 2000] [--scenarios 10]

Exits 1 if a write waited over a second, or anything is left.
"""

import argparse
import os
import signal
import sqlite3
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

LONGEST_WAIT_S = 1
TIME_LIMIT_S = 900
METRICS = ("ttft_mean_ms", "ttft_p50_ms", "tpot_mean_ms", "tpot_p50_ms", "output_tokens_per_s")


def waits_until_empty(path, table):
    """In another process: take the write lock again and again, until the table has no row."""
    waits_s, deadline = [0.0], time.monotonic() + TIME_LIMIT_S
    with closing(sqlite3.connect(path, timeout=TIME_LIMIT_S)) as database:
        while time.monotonic() < deadline and database.execute(f"SELECT 1 FROM {table}").fetchall():
            began = time.monotonic()
            database.execute("BEGIN IMMEDIATE")
            waits_s.append(time.monotonic() - began)
            database.execute("COMMIT")
            time.sleep(0.05)
    return waits_s


def imported_history(project):
    """One scenario with a value at every commit, 30% slower from the middle on."""
    from dashboard.imports.storing import store
    from perfci.formats.placing import Place, placed
    from perfci.formats.result import BenchmarkResult

    shas = list(project.commits.order_by("position").values_list("sha", flat=True))
    results = []
    for at, sha in enumerate(shas):
        value = (100 + at % 3 / 10) * (1.3 if at > len(shas) / 2 else 1)
        results.append(
            BenchmarkResult(format="csv", commit=sha, metrics=dict.fromkeys(METRICS, value))
        )
    store(project, placed(results, Place()))
    return project.imports.get()


def measure(commits, scenarios, writer, home):
    from dashboard.actions.removal import remove_project
    from dashboard.imports.revising import withdraw_import
    from dashboard.models import Point, Project, Run
    from tests.support.long_history import long_history

    long_history(commits, scenarios)
    project = Project.objects.get()
    steps = [
        ("Withdrew an import", "dashboard_import", withdraw_import, imported_history(project)),
        ("Removed a project", "dashboard_project", remove_project, project),
    ]
    longest_s = 0
    for what, table, action, row in steps:
        points, runs = Point.objects.count(), Run.objects.count()
        waiting = writer.submit(waits_until_empty, home / "perfci.sqlite3", table)
        began = time.monotonic()
        action(row)
        took_s, waits_s = time.monotonic() - began, waiting.result()
        print(
            f"{what} of {points - Point.objects.count():,} points and "
            f"{runs - Run.objects.count():,} runs in {took_s:.1f} s; the longest of "
            f"{len(waits_s)} other writes waited {max(waits_s):.2f} s"
        )
        longest_s = max(longest_s, *waits_s)
    return longest_s <= LONGEST_WAIT_S and not Point.objects.exists()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--commits", type=int, default=2000)
    parser.add_argument("--scenarios", type=int, default=10)
    given = parser.parse_args()
    signal.alarm(TIME_LIMIT_S)
    with tempfile.TemporaryDirectory() as home, ProcessPoolExecutor(1) as writer:
        # Started now, so that it shares no connection with this process.
        writer.submit(int).result()
        for name in [name for name in os.environ if name.startswith("PERFCI_")]:
            del os.environ[name]
        os.environ["PERFCI_HOME"] = home
        from dashboard.bootstrap import start_django

        start_django()
        has_passed = measure(given.commits, given.scenarios, writer, Path(home))
    sys.exit(0 if has_passed else 1)


if __name__ == "__main__":
    main()
