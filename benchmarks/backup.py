"""The time and memory that `perfci backup` and `perfci restore` take, as the history grows.

    python -m benchmarks.backup [--runs N ...] [--postgresql]

The history is simulated: ten scenarios a commit, and one trial's files for each run. It is backed
up from SQLite, and restored into SQLite or PostgreSQL. CPU time leaves out PostgreSQL's own.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.service import PERFCI, postgres_server

FILL = """
import os, sys
from dashboard.bootstrap import start_django
start_django()
from dashboard.models import Point, Run, Trial
from tests.support.long_history import long_history
long_history(int(sys.argv[1]) // 10, 10)
for run in Run.objects.values_list("pk", flat=True):
    folder = Trial(run_id=run, attempt=1, round=0, arm="head").folder
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "samples.npz").write_bytes(os.urandom(1000))
print(f"{Run.objects.count():,} runs, {Point.objects.count():,} points")
"""


def measured(*argv, **settings):
    began = time.monotonic()
    env = {name: value for name, value in os.environ.items() if not name.startswith("PERFCI_")}
    child = subprocess.Popen(argv, env=env | settings, stderr=subprocess.PIPE)
    said = child.stderr.read().decode()
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(said)
    cpu_s, peak_mb = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
    return f"{time.monotonic() - began:.0f} s, {cpu_s:.0f} s of CPU, {peak_mb:.0f} MB at most"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--postgresql", action="store_true")
    options = parser.parse_args()
    for runs in options.runs:
        database = postgres_server() if options.postgresql else contextlib.nullcontext("")
        with tempfile.TemporaryDirectory() as folder, database as url:
            old, file = {"PERFCI_HOME": f"{folder}/old"}, Path(folder, "backup.tar.gz")
            new = {"PERFCI_HOME": f"{folder}/new", "PERFCI_DATABASE_URL": url}
            measured(sys.executable, "-c", FILL, str(runs), **old)
            print("  backup: ", measured(PERFCI, "backup", file, **old), flush=True)
            print(f"  archive: {file.stat().st_size / 1e6:.0f} MB", flush=True)
            print("  restore:", measured(PERFCI, "restore", file, **new), flush=True)


if __name__ == "__main__":
    main()
