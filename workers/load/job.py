"""What to load, and with what."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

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
