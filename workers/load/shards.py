"""Share a load among processes where one event loop would not keep up."""

import math
import os
import pickle
import select
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import IO, Any

from perfci.errors import Cancelled, PerfciError
from workers.load.loop import record
from workers.load.records import Recording, Shard

# About a third of what one loop can take, for streams of up to 100 tokens a second.
_TOKENS_PER_S_PER_PROCESS = 30_000
_STREAMS_PER_PROCESS = 300
_MAX_PROCESSES = 16
_POLL_MS = 50


def processes_for(shard: Shard, cores: int) -> int:
    """Choose from the workload and the host alone, so that every arm gets the same client."""
    requests = shard.requests
    openings = [each for each in requests if not each.turn]
    if shard.concurrency:
        wanted = min(shard.concurrency, len(openings)) / _STREAMS_PER_PROCESS
    else:
        tokens_per_s = sum(each.output_tokens for each in requests) / max(1, openings[-1].due_s)
        wanted = tokens_per_s / _TOKENS_PER_S_PER_PROCESS
    return max(1, min(math.ceil(wanted), cores // 2, len(openings), _MAX_PROCESSES))


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def record_in_processes(
    shard: Shard, processes: int, should_stop: Callable[[], bool]
) -> list[Recording]:
    if processes == 1:
        return [record(shard, should_stop)]
    with ExitStack() as stack:
        pipes = [_start_child(stack) for _ in range(processes)]
        for index, (inbox, _) in enumerate(pipes):
            _put(inbox, _share(shard, index, processes))
        for _, outbox in pipes:
            _get(outbox, should_stop)
        start_s = time.monotonic()
        for inbox, _ in pipes:
            _put(inbox, start_s)
        return [_get(outbox, should_stop) for _, outbox in pipes]


def _share(whole: Shard, index: int, shares: int) -> Shard:
    """Divide the slots, and the conversations in proportion to them, so that all end together."""
    slots = whole.concurrency or shares
    requests = tuple(each for each in whole.requests if each.conversation % slots % shares == index)
    concurrency = len(range(index, slots, shares)) if whole.concurrency else None
    return replace(whole, requests=requests, concurrency=concurrency)


def _start_child(stack: ExitStack) -> tuple[IO[bytes], IO[bytes]]:
    # -P: the working folder may be a checkout with a `workers` package of its own.
    argv = [sys.executable, "-P", "-m", "workers.load.shards"]
    stack.enter_context(suppress(BrokenPipeError))
    child = stack.enter_context(
        subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0)
    )
    stack.callback(child.kill)
    assert child.stdin
    assert child.stdout
    return child.stdin, child.stdout


def _put(pipe: IO[bytes], value: object) -> None:
    # A child that has died is reported when it is next read.
    with suppress(BrokenPipeError):
        pickle.dump(value, pipe)
        pipe.flush()


def _get(pipe: IO[bytes], should_stop: Callable[[], bool]) -> Any:
    poller = select.poll()
    poller.register(pipe, select.POLLIN)
    while not poller.poll(_POLL_MS):
        if should_stop():
            raise Cancelled("the load was cancelled")
    try:
        return pickle.load(pipe)
    except (EOFError, pickle.UnpicklingError) as error:
        raise PerfciError("a process of the load client died. Check the host's memory.") from error


def _serve_parent() -> None:
    inbox, outbox, parent = sys.stdin.buffer, sys.stdout.buffer, os.getppid()

    def await_start() -> float:
        _put(outbox, "connected")
        return float(pickle.load(inbox))

    with suppress(Cancelled, EOFError):
        _put(outbox, record(pickle.load(inbox), lambda: os.getppid() != parent, await_start))


if __name__ == "__main__":
    _serve_parent()
