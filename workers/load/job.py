"""What to load a server with, and what that load measured."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfci.suite.workload import Protocol, Workload


@dataclass(frozen=True)
class LoadJob:
    # Server roots; several are loaded round-robin.
    urls: tuple[str, ...]
    protocol: Protocol
    workload: Workload
    # None: the first that the server lists, if it lists any.
    model: str | None
    seed: int
    # A tokenizer.json. Without one, a word stands for a token.
    tokenizer_path: Path | None = None
    api_key: str | None = field(default=None, repr=False)
    # Above 0, a data set's prompts get an opening of their own, which misses the prefix cache.
    repeat: int = 0
    # Whether messages name the flags of `perfci load`, and not a suite's keys.
    from_command: bool = False
    # The server's instructions are counted, so no timer may change what the client does.
    is_counted: bool = False
    # With `is_counted`, it may hold each request back until the server is idle.
    before_request: Callable[[], None] | None = None


@dataclass(frozen=True)
class LoadResult:
    # A metric that was not measured is absent. Latencies and throughput are of completed requests.
    metrics: dict[str, float]
    completed: int
    # Includes those never sent because the client gave up.
    failed: int
    # This counts only the completed requests.
    output_tokens: int
    # The server's own words, with how many requests each failed; the most frequent first.
    errors: dict[str, int]
    stalled: int
    notes: tuple[str, ...]
    requests_per_instance: tuple[int, ...]
    # By time.time(): the first request sent, the last request sent, the last byte.
    started_s: float
    draining_s: float
    ended_s: float
    gave_up: bool = False
    client_limited: bool = False
    client_lag_p99_ms: float | None = None
    # What to change, where the server refused requests. It is among the notes too.
    remedy: str | None = None
    samples: dict[str, NDArray[Any]] = field(default_factory=dict, repr=False, compare=False)

    @property
    def commonest_error(self) -> str:
        """The most frequent error in the server's words, followed by any known remedy."""
        words = next(iter(self.errors), "no answer")
        return f"{words.removesuffix('.')}. {self.remedy}" if self.remedy else words

    def save_samples(self, path: Path) -> None:
        with path.open("wb") as file:
            np.savez_compressed(file, allow_pickle=False, **self.samples)
