"""Load running servers. The calls block, and may be made from any thread."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace

from perfci.metrics import MAX_STREAMS
from workers.load.capacity import search_capacity
from workers.load.endpoint import Endpoint, listed_model, locate
from workers.load.job import LoadJob, LoadResult
from workers.load.loop import allow_streams, hold_streams, record
from workers.load.protocols import STREAMS
from workers.load.records import Request, Shard
from workers.load.schedule import schedule_of
from workers.load.shards import processes_for, record_in_processes, usable_cores
from workers.load.stream_cap import NEARLY_ALL
from workers.load.summary import summarise
from workers.load.tokenizer import load_tokenizer

FIXED_PROMPTS = (
    "The three longest rivers in the world are",
    "Count from one to twenty: one, two, three,",
    "def fibonacci(n):",
)
_FIXED_ANSWER_TOKENS = 12
# Engines run 1,024 streams or fewer by default, so the first try mostly finds the cap.
FIRST_STREAMS = 1500
# The search for a cap holds streams open with the longest of these that the server accepts.
_HELD_STREAM_TOKENS = (3500, 900, 200)
# The fixed prompts leave these fields of `body` out, since they need one deterministic answer.
_SAMPLING = ("temperature", "n", "best_of")


def warm_up(job: LoadJob, cancelled: threading.Event | None = None) -> LoadResult:
    """Send `warmup_requests` that share no prefix with those that `measure` sends."""
    if not job.workload.warmup_requests:
        now_s = time.time()
        return LoadResult({}, 0, 0, 0, {}, 0, (), (0,) * len(job.urls), now_s, now_s, now_s)
    if job.workload.rate == "max":
        job = replace(job, workload=job.workload.model_copy(update={"rate": None}))
    return _load(job, cancelled, is_warm_up=True)


def measure(job: LoadJob, cancelled: threading.Event | None = None) -> LoadResult:
    """Send the measured requests. A server's faults are reported in the result, not raised."""
    if job.workload.rate == "max":
        return search_capacity(job, lambda probe: _load(probe, cancelled, is_warm_up=False))
    return _load(job, cancelled, is_warm_up=False)


def peak_streams(job: LoadJob, cancelled: threading.Event | None = None) -> int:
    """Return how many streams the server runs at once, or MAX_STREAMS if no cap shows.

    The streams are doubled for as long as the server runs them all. 0 means that it runs none.
    """
    most, should_stop = allow_streams(MAX_STREAMS), (cancelled or threading.Event()).is_set
    held, sent = 0, min(FIRST_STREAMS, most)
    while (streams := _streams_held(job, sent, should_stop)) is not None:
        # The best try counts, since streams that an earlier one dropped may still hold slots.
        held = max(held, streams)
        # A cap just under the number sent shows on the next try, and is missed on the last.
        if streams < NEARLY_ALL * sent:
            return held
        if sent == most:
            break
        sent = min(2 * sent, most)
    return MAX_STREAMS


def _streams_held(job: LoadJob, sent: int, should_stop: Callable[[], bool]) -> int | None:
    endpoints = _endpoints(job)
    workload = job.workload.model_copy(update={"cancel_after_tokens": None})
    for output_tokens in _HELD_STREAM_TOKENS:
        requests = tuple(
            Request(number, f"{number} and so on", output_tokens, conversation=number)
            for number in range(sent)
        )
        shard = Shard(endpoints, job.protocol, requests, sent, workload)
        if (streams := hold_streams(shard, should_stop)) != 0:
            return streams
    return 0


def fixed_answers(job: LoadJob, cancelled: threading.Event | None = None) -> tuple[str | None, ...]:
    """Return the first server's answers to FIXED_PROMPTS, sent one at a time at temperature 0.

    None stands for a request that failed. Nothing is measured.
    """
    body = {name: value for name, value in job.workload.body.items() if name not in _SAMPLING}
    body |= dict.fromkeys(body.keys() & job.workload.length_fields, _FIXED_ANSWER_TOKENS)
    workload = job.workload.model_copy(update={"body": body, "cancel_after_tokens": None})
    requests = tuple(
        Request(number, prompt, _FIXED_ANSWER_TOKENS, conversation=number)
        for number, prompt in enumerate(FIXED_PROMPTS)
    )
    shard = Shard(_endpoints(job)[:1], job.protocol, requests, 1, workload, keeps_text=True)
    recording = record(shard, (cancelled or threading.Event()).is_set)
    texts = {reply.number: reply.text for reply in recording.replies}
    return tuple(texts.get(request.number) for request in requests)


def _load(job: LoadJob, cancelled: threading.Event | None, is_warm_up: bool) -> LoadResult:
    tokenizer = load_tokenizer(job.tokenizer_path)
    schedule = schedule_of(job.workload, job.seed, tokenizer, is_warm_up, job.repeat)
    endpoints = _endpoints(job)
    whole = Shard(endpoints, job.protocol, schedule.requests, schedule.concurrency, job.workload)
    whole = replace(whole, is_counted=job.is_counted, before_request=job.before_request)
    processes = 1 if job.is_counted else processes_for(whole, usable_cores())
    recordings = record_in_processes(whole, processes, (cancelled or threading.Event()).is_set)
    job = replace(job, model=endpoints[0].model)
    return summarise(job, schedule, recordings, tokenizer, time.time() - time.monotonic())


def _endpoints(job: LoadJob) -> tuple[Endpoint, ...]:
    stream = STREAMS[job.protocol]
    own = dict(stream.required_headers)
    if stream.api_key_header and job.api_key:
        own[stream.api_key_header] = job.api_key
    given = {name.lower() for name in job.workload.headers}
    headers = {name: text for name, text in own.items() if name not in given} | job.workload.headers
    workload = job.workload.model_copy(update={"headers": headers})
    endpoints = [locate(url, stream.route, workload, job.api_key) for url in job.urls]
    model = job.model
    if not model and stream.names_a_model:
        model = listed_model(endpoints[0], job.workload.stall_timeout_s)
    return tuple(replace(endpoint, model=model) for endpoint in endpoints)
