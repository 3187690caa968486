"""What the service and a worker both need of their host."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from celery import Celery

from perfci.suite.model import Suite
from perfci.system.broker import transport_settings
from perfci.system.checks import CheckOutcome, HostCheck, run_checks
from perfci.system.daemons import PYTHON
from perfci.system.git import git, without_credentials
from perfci.system.home import home_dir

# This is the first git whose rev-parse has --end-of-options.
MIN_GIT = (2, 30)
MIN_FREE_GIB = 1
# This is room for two installs of vLLM and a small model.
AMPLE_FREE_GIB = 40
WORKER_TIMEOUT_S = 120


def check_host() -> Iterator[HostCheck]:
    return run_checks({"git": _git, "disk": _disk, "broker": _broker})


def _git() -> CheckOutcome:
    if not shutil.which("git"):
        return "failed", "it is not on PATH. Install the package git."
    said = git("--version", cwd=Path("/")).strip()
    if tuple(map(int, re.findall(r"[0-9]+", said)[:2])) < MIN_GIT:
        return "failed", f"{said} is too old. Install {MIN_GIT[0]}.{MIN_GIT[1]} or later."
    return "ok", f"{said}."


def _disk() -> CheckOutcome:
    home, remedy = home_dir(), "or set PERFCI_HOME to another folder."
    try:
        tempfile.TemporaryFile(dir=home).close()
    except OSError as error:
        return "failed", f"cannot write in {home}: {error.strerror}. Run as its owner, {remedy}"
    free_gib = shutil.disk_usage(home).free / 2**30
    found = f"{free_gib:.1f} GiB free in {home}"
    if free_gib < MIN_FREE_GIB:
        return "failed", f"{found}. Make room, {remedy}"
    if free_gib < AMPLE_FREE_GIB:
        return "warning", f"{found}, which is little for installs of vLLM. Make room, {remedy}"
    return "ok", f"{found}."


def _broker() -> CheckOutcome:
    chosen = transport_settings()
    if not os.environ.get("PERFCI_BROKER_URL"):
        return "off", (
            "PERFCI_BROKER_URL is not set, so workers on other hosts start a run up to five "
            "seconds later."
        )
    app = Celery(set_as_current=False, fixups=[])
    app.conf.update(chosen)
    try:
        with app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
    except Exception as error:
        # A URL that does not parse is quoted in pieces, which may be its password's.
        reason = "not a valid URL" if isinstance(error, ValueError) else str(error).rstrip(".")
        return "failed", (
            f"cannot use Redis: {without_credentials(reason)}. Start it, or correct "
            "PERFCI_BROKER_URL, with its password %-encoded."
        )
    return "ok", "Redis answers."


def check_as_a_worker(given: Suite | None, projects: dict[str, Suite]) -> list[HostCheck]:
    """Run the workers' own checks, so that the answers are those that a run would get."""
    asked = {
        "given": given and given.model_dump(mode="json"),
        "projects": {name: suite.model_dump(mode="json") for name, suite in projects.items()},
    }
    try:
        done = subprocess.run(
            [*PYTHON, "-m", "workers.daemon.checkup"],
            input=json.dumps(asked),
            capture_output=True,
            text=True,
            timeout=WORKER_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        return [HostCheck("gpus", "failed", "the check hung. See whether `nvidia-smi` answers.")]
    if done.returncode:
        return [HostCheck("worker", "failed", done.stderr.strip() or f"status {done.returncode}.")]
    return [HostCheck(**fields) for fields in json.loads(done.stdout)]
