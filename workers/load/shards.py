"""Share a load among processes where one event loop would not keep up."""

import math
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from multiprocessing.connection import Connection, Pipe
from typing import Any

from perfci.errors import Cancelled, PerfciError
from workers.load.loop import record
from workers.load.records import Recording, Shard

# About a third of what one loop can take, for streams of up to 100 tokens a second.
_TOKENS_PER_S_PER_PROCESS = 30_000
_STREAMS_PER_PROCESS = 300
_MAX_PROCESSES = 16
_POLL_S = 0.05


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
        try:
            for index, pipe in enumerate(pipes):
                pipe.send(_share(shard, index, processes))
            for pipe in pipes:
                _receive(pipe, should_stop)
            start_s = time.monotonic()
            for pipe in pipes:
                pipe.send(start_s)
            return [_receive(pipe, should_stop) for pipe in pipes]
        except (EOFError, OSError) as error:
            reason = "a process of the load client died. Check the host's memory."
            raise PerfciError(reason) from error


def _share(whole: Shard, index: int, shares: int) -> Shard:
    """Divide the slots, and the conversations in proportion to them, so that all end together."""
    slots = whole.concurrency or shares
    requests = tuple(each for each in whole.requests if each.conversation % slots % shares == index)
    concurrency = len(range(index, slots, shares)) if whole.concurrency else None
    return replace(whole, requests=requests, concurrency=concurrency)


def _start_child(stack: ExitStack) -> Connection:
    ours, theirs = Pipe()
    # -P: the working folder may be a checkout with a `workers` package of its own.
    argv = [sys.executable, "-P", "-m", "workers.load.shards"]
    with theirs:
        child = stack.enter_context(subprocess.Popen(argv, stdin=theirs.fileno(), process_group=0))
    stack.callback(child.kill)
    return stack.enter_context(ours)


def _receive(pipe: Connection, should_stop: Callable[[], bool]) -> Any:
    while not pipe.poll(_POLL_S):
        if should_stop():
            raise Cancelled("the load was cancelled")
    return pipe.recv()


def _serve_parent() -> None:
    # Standard input is a socket, which carries both directions.
    pipe, parent = Connection(sys.stdin.fileno()), os.getppid()

    def await_start() -> float:
        pipe.send("connected")
        return float(pipe.recv())

    with suppress(Cancelled, EOFError, ConnectionError):
        pipe.send(record(pipe.recv(), lambda: os.getppid() != parent, await_start))


if __name__ == "__main__":
    _serve_parent()
