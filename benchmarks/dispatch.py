"""How soon a waiting run has its Slurm job, and that a long queue keeps to the limit.

    python -m benchmarks.dispatch [--runs 200]

It starts a real Slurm and a real service on a network of their own, so it needs root. The jobs stay
pending, and each run is cancelled once it has one. The dispatcher is killed now and then.
"""

import argparse
import contextlib
import os
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

import django

TIME_LIMIT_S = 900
MAX_JOBS = 10
KILLED_EVERY = 40
TIMED_RUNS = 8
TEMPLATE = "#!/bin/sh\n#SBATCH --gres=gpu:{{ gpus }}\n#SBATCH --partition=closed\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    count = parser.parse_args().runs
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.support.settings"
    django.setup()
    from tests.support import clusters
    from tests.support.repositories import Repository
    from tests.support.service import Daemon, Service
    from tests.support.stored import suite_text

    with contextlib.ExitStack() as held:
        folder = Path(held.enter_context(tempfile.TemporaryDirectory()))
        repository = Repository(folder / "repo")
        shas = [repository.commit(f"Change {n}") for n in range(count + TIMED_RUNS)]
        (folder / "perfci.toml").write_text(suite_text(repository, project="poll_s = 0"))
        (folder / "job.sh").write_text(TEMPLATE)
        held.enter_context(clusters.private_network())
        slurm = held.enter_context(clusters.slurm())
        service = held.enter_context(Service(folder / "service", PERFCI_LOG_LEVEL="error"))
        service.up("--no-worker")
        service.perfci("project", "add", folder / "perfci.toml")
        env = service.elsewhere(folder / "login") | slurm.env | {"PERFCI_LOG_LEVEL": "error"}
        args = ["dispatch", "slurm", "--template", folder / "job.sh", "--max-jobs", MAX_JOBS]

        def dispatch() -> Daemon:
            service.daemons.append(Daemon(args, env, folder / "dispatch.log"))
            return service.daemons[-1]

        def runs_of(jobs: list[str]) -> list[int]:
            return [int(name.split("-")[2]) for name in jobs]

        service.perfci("track", "toy", f"..{shas[count - 1]}")
        dispatcher, served, most, kills = dispatch(), set[int](), 0, 0
        deadline = time.monotonic() + TIME_LIMIT_S
        while len(served) < count and time.monotonic() < deadline:
            active = runs_of(slurm.active_jobs())
            most = max(most, len(active))
            for run in set(active) - served:
                service.http.post(f"/api/v1/runs/{run}/cancel").raise_for_status()
                served.add(run)
            if len(served) // KILLED_EVERY > kills:
                dispatcher.stop(signal.SIGKILL)
                dispatcher, kills = dispatch(), kills + 1
            time.sleep(0.2)
        service.eventually(lambda: not slurm.active_jobs())
        # Slurm numbers its jobs in turn, and lists those that have ended only for some minutes.
        submitted = max(map(int, slurm("squeue", "-h", "--states=all", "-o%i").split()))
        twice = sum(jobs > 1 for jobs in Counter(runs_of(slurm.all_jobs())).values())
        print(f"{len(served)} of {count} runs got {submitted} jobs, across {kills} kills")
        print(f"most jobs at once: {most} (limit {MAX_JOBS}); runs submitted twice: {twice}")

        waits_s = []
        for number, sha in enumerate(shas[count:], 1):
            service.http.post("/api/v1/projects/toy/track", json={"revisions": sha})
            began = time.monotonic()
            service.eventually(lambda number=number: len(slurm.active_jobs()) >= number)
            waits_s.append(time.monotonic() - began)
        print(f"from queued to submitted: at most {max(waits_s):.1f} s, in {len(waits_s)} runs")


if __name__ == "__main__":
    main()
