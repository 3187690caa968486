"""Slurm, through sbatch, squeue and scancel, which every login node has."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from perfci.errors import BadInput
from perfci.system.daemons import worker_environment
from perfci.system.home import home_dir
from perfci.wire.dispatch import ClusterKind, JobOrder, JobState, JobStatus
from workers.dispatch.dispatcher import ClusterUnavailable, job_status
from workers.dispatch.template import JobTemplate

# Slurm's commands try for some time themselves before they give up on the controller.
ANSWER_TIMEOUT_S = 40
LOGS_KEPT = 500
LOG_TAIL_BYTES = 1200

_ENDED = {"COMPLETED", "FAILED", "TIMEOUT", "OUT_OF_MEMORY", "DEADLINE", "SPECIAL_EXIT"}
_INTERRUPTED = {"CANCELLED", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL", "REVOKED"}
# A job that is pending for one of these reasons will not start, whichever other jobs end.
_PERMANENT_REASONS = re.compile(
    r"Partition(Config|NodeLimit|TimeLimit|Inactive)|BadConstraints|Invalid|NotAllowed|PerJob"
    r"|QOSMin|NeverSatisfied|held",
    re.IGNORECASE,
)


class Slurm:
    kind: ClusterKind = "Slurm"

    def __init__(self, template: JobTemplate) -> None:
        self.template = template
        if not shutil.which("sbatch"):
            raise BadInput("sbatch is not on PATH. Run this on one of the cluster's login nodes.")
        self._script(gpus=1, run=1)

    def jobs(self, prefix: str) -> list[JobStatus]:
        options = ("--me", "--all", "--states=all", "--noheader", "--format=%j|%i|%T|%N|%r")
        try:
            listing = _run("squeue", *options)
        except BadInput as error:
            raise ClusterUnavailable(str(error)) from None
        rows = [line.split("|", 4) for line in listing.splitlines()]
        own = re.compile(rf"{prefix}-\d+-[0-9a-f]+")
        return [_status(*row) for row in rows if len(row) == 5 and own.fullmatch(row[0])]

    def submit(self, order: JobOrder, prefix: str) -> str:
        script = self._script(gpus=order.gpus, run=order.run)
        _prune_logs()
        env = worker_environment() | {"PERFCI_TOKEN": order.token}
        # Slurm sets this only in a job that has GPUs.
        env.pop("CUDA_VISIBLE_DEVICES", None)
        env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env.get('PATH', os.defpath)}"
        answer = _run(
            *("sbatch", "--parsable", f"--job-name={order.name}", f"--chdir={home_dir('jobs')}"),
            f"--output={order.name}.log",
            # The token travels in the environment, and serves one attempt.
            *("--export=ALL", "--no-requeue"),
            script=script,
            env=env,
        )
        # Some sites' wrappers print a banner first.
        ids = re.findall(r"(?m)^(\d+)(?:;\S+)?$", answer)
        return str(ids[-1]) if ids else ""

    def cancel(self, job: JobStatus) -> None:
        _run("scancel", job.cluster_id)

    def _script(self, *, gpus: int, run: int) -> str:
        script = self.template.render(gpus=gpus, run=run)
        if not script.startswith("#!"):
            raise BadInput(f"{self.template.path}: a batch script must begin with #!/bin/sh.")
        return script


def _status(name: str, cluster_id: str, slurm_state: str, nodes: str, reason: str) -> JobStatus:
    state: JobState = "running"
    detail = f"on {nodes}" if nodes else ""
    if slurm_state == "PENDING":
        state = "stuck" if _PERMANENT_REASONS.search(reason) else "pending"
        detail = "Slurm has yet to consider it" if reason == "None" else reason
    elif slurm_state in _ENDED | _INTERRUPTED:
        state = "ended" if slurm_state in _ENDED else "interrupted"
        because = "" if reason == "None" else f" ({reason})"
        detail = f"{slurm_state}{because}.\n{_log_tail(name)}"
    return job_status(name, cluster_id, state, detail)


def _log_tail(name: str) -> str:
    path = home_dir("jobs") / f"{name}.log"
    try:
        with path.open("rb") as log:
            log.seek(max(0, path.stat().st_size - LOG_TAIL_BYTES))
            return f"{path} ends:\n{log.read(LOG_TAIL_BYTES).decode(errors='replace')}"
    except OSError:
        return f"It left no log. If it did start, check that the nodes can write to {path.parent}."


def _prune_logs() -> None:
    with suppress(OSError):
        logs = sorted(home_dir("jobs").glob("*.log"), key=lambda path: path.stat().st_mtime)
        for path in logs[:-LOGS_KEPT]:
            path.unlink()


def _run(*argv: str, script: str = "", env: Mapping[str, str] | None = None) -> str:
    # A user's defaults for these commands would hide jobs, or make scancel ask questions.
    plain = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        done = subprocess.run(
            argv,
            input=script,
            env=env or plain,
            capture_output=True,
            errors="replace",
            timeout=ANSWER_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise ClusterUnavailable(f"{argv[0]} gave no answer within {ANSWER_TIMEOUT_S} s.") from None
    except OSError as error:
        raise ClusterUnavailable(f"cannot run {argv[0]}: {error.strerror}.") from None
    if done.returncode:
        raise BadInput(done.stderr.strip() or f"{argv[0]} exited with status {done.returncode}.")
    return done.stdout
