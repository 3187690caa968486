"""Fit a workload to a running server, and warm the server up with it."""

import re
import threading
import time
import zlib
from dataclasses import dataclass, replace

from perfci.suite.workload import Workload
from perfci.wire.results import Plan
from workers.failures import StageFailed, during
from workers.load import client
from workers.load.job import LoadJob, LoadResult
from workers.load.remedies import TOO_LONG
from workers.placement.cores import on_client_cores
from workers.runner.launch import Running
from workers.runner.measurement import fail_if_broken

# An engine's first request may compile kernels or start actors.
FIRST_REQUEST_TIMEOUT_S = 300
FINDING_ENGINES_S = 60
# No length of a standard workload is halved to less than this.
SHORTEST_TOKENS = 96

_LENGTHS = ("prompt_tokens", "history_tokens", "output_tokens")
_REFUSED_REQUEST = re.compile(r"HTTP (400|413|422)\b")


@dataclass(frozen=True)
class Fitted:
    job: LoadJob
    # How often the workload's lengths were halved before the server took them.
    halvings: int
    warm_up_s: float


def seed_of(plan: Plan) -> int:
    """Each standard workload has prompts of its own, so none finds another's in a prefix cache."""
    return plan.seed + zlib.crc32((plan.scenario.standard_workload or "").encode())


def halved(workload: Workload, times: int) -> Workload:
    lengths = {name: getattr(workload, name) for name in _LENGTHS}
    return workload.model_copy(
        update={name: max(n >> times, min(n, SHORTEST_TOKENS)) for name, n in lengths.items()}
    )


def longest_request_tokens(workload: Workload) -> int:
    turn = workload.prompt_tokens + workload.output_tokens
    return workload.history_tokens + workload.turns * turn


def warm_up(running: Running, job: LoadJob, cancelled: threading.Event) -> Fitted:
    """Warm the server up with a workload of the user's own, which is sent as it was written."""
    load = _warm_up_load(running, job, cancelled)
    if load.completed or load.failed:
        fail_if_broken("warm-up", load, running)
    return Fitted(job, 0, load.ended_s - load.started_s)


def fit(
    running: Running, job: LoadJob, halvings: int, cancelled: threading.Event, *, is_plain: bool
) -> Fitted:
    """Warm the server up with a standard workload, shortened until none of it is refused."""
    spent_s = 0.0
    while True:
        workload = halved(job.workload, halvings)
        # A long answer warms nothing that its start does not.
        is_long = workload.output_tokens > 4 * SHORTEST_TOKENS
        brief = workload.model_copy(update={"cancel_after_tokens": SHORTEST_TOKENS // 2})
        load = _warm_up_load(
            running, replace(job, workload=brief if is_long else workload), cancelled
        )
        spent_s += load.ended_s - load.started_s
        may_be_too_long = any(_REFUSED_REQUEST.match(e) or TOO_LONG.search(e) for e in load.errors)
        if load.stalled or not may_be_too_long or halved(workload, 1) == workload:
            break
        halvings += 1
    try:
        # Advice to change a request is right only where no feature can be what was refused.
        fail_if_broken("warm-up", load if is_plain else replace(load, remedy=None), running)
    except StageFailed as error:
        if not load.stalled and not any(site.exited() for site in running.sites):
            error.amend(cause="not-served")
        raise
    return Fitted(replace(job, workload=workload), halvings, spent_s)


def still_serves(job: LoadJob, cancelled: threading.Event) -> bool:
    """Whether the server answers one more request of a workload that it has served."""
    tokens = min(job.workload.output_tokens, SHORTEST_TOKENS)
    one = job.workload.model_copy(update={"warmup_requests": 1, "output_tokens": tokens})
    return not client.warm_up(replace(job, workload=one), cancelled).failed


def _warm_up_load(running: Running, job: LoadJob, cancelled: threading.Event) -> LoadResult:
    workload, setting = job.workload, running.setting
    if (setting.engine or setting).target.kind != "command":
        # An engine's health route proves little: readiness ends with a real generation.
        patient = {
            "warmup_requests": max(workload.warmup_requests, len(setting.slots)),
            "stall_timeout_s": max(workload.stall_timeout_s, FIRST_REQUEST_TIMEOUT_S),
        }
        workload = workload.model_copy(update=patient)
    # A router may answer its health route before it has found its engines.
    deadline = time.monotonic() + (FINDING_ENGINES_S if setting.engine else 0)
    while True:
        with during("warm-up"), on_client_cores():
            load = client.warm_up(replace(job, workload=workload), cancelled)
        is_unavailable = not load.completed and any(e.startswith("HTTP 503") for e in load.errors)
        if not is_unavailable or time.monotonic() > deadline:
            return load
        cancelled.wait(1)
