"""Fit a workload to a running server, and warm the server up with it."""

import re
import time
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

from perfci.suite.workload import Workload
from perfci.wire.results import Plan
from workers.failures import StageFailed, during
from workers.load import client
from workers.load.job import LoadJob, LoadResult
from workers.load.remedies import TOO_LONG
from workers.placement.cores import on_client_cores
from workers.runner.launch import Running

# An engine's first request may compile kernels or start actors.
FIRST_REQUEST_TIMEOUT_S = 300
FINDING_ENGINES_S = 60
# No length of a standard workload is halved to less than this.
SHORTEST_TOKENS = 96

_LENGTHS = ("prompt_tokens", "history_tokens", "output_tokens")
_REFUSED_REQUEST = re.compile(r"HTTP (400|413|422)\b")


@dataclass(frozen=True)
class Warm:
    """A server that is warm for one plan's workload."""

    running: Running
    plan: Plan
    job: LoadJob
    # How often the workload's lengths were halved before the server took them.
    halvings: int = 0


def halved(workload: Workload, times: int) -> Workload:
    lengths = {name: getattr(workload, name) for name in _LENGTHS}
    return workload.model_copy(
        update={name: max(n >> times, min(n, SHORTEST_TOKENS)) for name, n in lengths.items()}
    )


def longest_request_tokens(workload: Workload) -> int:
    turn = workload.prompt_tokens + workload.output_tokens
    return workload.history_tokens + workload.turns * turn


def warm_up(running: Running, plan: Plan, tokenizer: Path | None, halvings: int = 0) -> Warm:
    """A standard workload is fitted to the server. The user's own is sent as it was written."""
    scenario = plan.scenario
    # Each standard workload has prompts of its own, so none finds another's in a prefix cache.
    seed = plan.seed + zlib.crc32((scenario.standard_workload or "").encode())
    protocol = scenario.workload.protocol or running.arm.protocol
    job = LoadJob(running.urls, protocol, scenario.workload, scenario.model, seed, tokenizer)
    if scenario.standard_workload:
        return _fit(running, plan, job, halvings)
    load = _warm_up_load(running, job)
    if load.completed or load.failed:
        running.fail_if_broken("warm-up", load)
    running.watch.spent_s["warm-up"] += load.ended_s - load.started_s
    return Warm(running, plan, job)


def _fit(running: Running, plan: Plan, job: LoadJob, halvings: int) -> Warm:
    """Shorten the workload until the server refuses none of it."""
    spent_s = 0.0
    while True:
        workload = halved(job.workload, halvings)
        # A long answer warms nothing that its start does not.
        is_long = workload.output_tokens > 4 * SHORTEST_TOKENS
        brief = workload.model_copy(update={"cancel_after_tokens": SHORTEST_TOKENS // 2})
        load = _warm_up_load(running, replace(job, workload=brief if is_long else workload))
        spent_s += load.ended_s - load.started_s
        may_be_too_long = any(_REFUSED_REQUEST.match(e) or TOO_LONG.search(e) for e in load.errors)
        if load.stalled or not may_be_too_long or halved(workload, 1) == workload:
            break
        halvings += 1
    if plan.scenario.standard_workload != "plain":
        # Advice to change the request would be wrong where the server may lack a feature.
        load = replace(load, remedy=None)
    try:
        running.fail_if_broken("warm-up", load)
    except StageFailed as error:
        if not load.stalled and not any(site.exited() for site in running.sites):
            error.amend(cause="not-served")
        raise
    running.watch.spent_s["warm-up"] += spent_s
    return Warm(running, plan, replace(job, workload=workload), halvings)


def still_serves(warm: Warm) -> bool:
    """Whether the server answers one more request of a workload that it has served."""
    job = warm.job
    tokens = min(job.workload.output_tokens, SHORTEST_TOKENS)
    one = job.workload.model_copy(update={"warmup_requests": 1, "output_tokens": tokens})
    return not client.warm_up(replace(job, workload=one), warm.running.cancelled).failed


def _warm_up_load(running: Running, job: LoadJob) -> LoadResult:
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
            load = client.warm_up(replace(job, workload=workload), running.cancelled)
        is_unavailable = not load.completed and any(e.startswith("HTTP 503") for e in load.errors)
        if not is_unavailable or time.monotonic() > deadline:
            return load
        running.cancelled.wait(1)
