"""Load running servers. Both calls block, and may be made from any thread."""

import threading
import time
from dataclasses import replace

from workers.load.endpoint import Endpoint, listed_model, locate
from workers.load.job import LoadJob
from workers.load.protocols import STREAMS
from workers.load.records import Assignment
from workers.load.result import LoadResult
from workers.load.schedule import schedule_of
from workers.load.shards import processes_for, record_in_processes, usable_cores
from workers.load.summary import summarise
from workers.load.tokenizer import load_tokenizer


def warm_up(job: LoadJob, cancelled: threading.Event | None = None) -> LoadResult:
    """Send `warmup_requests` that share no prefix with those that `measure` sends."""
    if not job.workload.warmup_requests:
        now_s = time.time()
        return LoadResult({}, 0, 0, 0, {}, 0, (), (0,) * len(job.urls), now_s, now_s, now_s)
    return _load(job, cancelled, is_warm_up=True)


def measure(job: LoadJob, cancelled: threading.Event | None = None) -> LoadResult:
    """Send the seed's requests. A server's faults are in the result; they raise nothing."""
    return _load(job, cancelled, is_warm_up=False)


def _load(job: LoadJob, cancelled: threading.Event | None, is_warm_up: bool) -> LoadResult:
    tokenizer = load_tokenizer(job.tokenizer_path)
    schedule = schedule_of(job.workload, job.seed, tokenizer, is_warm_up)
    assignment = Assignment(
        _endpoints(job),
        job.protocol,
        schedule.requests,
        schedule.concurrency,
        job.workload.stall_timeout_s,
    )
    processes = processes_for(assignment, usable_cores())
    recordings = record_in_processes(assignment, processes, (cancelled or threading.Event()).is_set)
    return summarise(job, schedule, recordings, tokenizer, time.time() - time.monotonic())


def _endpoints(job: LoadJob) -> tuple[Endpoint, ...]:
    endpoints = [locate(url, job.api_key) for url in job.urls]
    model = job.model
    if not model and STREAMS[job.protocol].names_a_model:
        model = listed_model(endpoints[0])
    return tuple(replace(endpoint, model=model) for endpoint in endpoints)
