"""What goes into the event loop and what comes out. Times are of `time.monotonic`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from perfci.suite.workload import Protocol, Workload
from workers.load.endpoint import Endpoint

Message = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Turn:
    """An earlier request of a conversation, with the server's answer."""

    prompt: str
    messages: tuple[Message, ...]
    answer: str


@dataclass(frozen=True, slots=True)
class Request:
    number: int
    prompt: str
    output_tokens: int
    # Seconds after the start. In a closed loop, 0: it leaves as soon as a slot is free.
    due_s: float = 0.0
    # A data set's own chat messages, of which `prompt` is the text.
    messages: tuple[Message, ...] = ()
    # A lone request is a conversation of one turn. A conversation stays on one instance.
    conversation: int = 0
    turn: int = 0
    # A later turn is due this long after the one before it ends.
    pause_s: float = 0.0
    history: tuple[Turn, ...] = ()


@dataclass(frozen=True)
class Shard:
    """One process's share of a load, or the whole of it."""

    endpoints: tuple[Endpoint, ...]
    protocol: Protocol
    requests: tuple[Request, ...]
    # None: an open loop.
    concurrency: int | None
    workload: Workload
    keeps_text: bool = False
    # See LoadJob.
    is_counted: bool = False
    before_request: Callable[[], None] | None = None


@dataclass(frozen=True, slots=True)
class Chunks:
    """The chunks of a stream that may hold tokens, and what the server said about them."""

    arrivals_s: Sequence[float] = ()
    # The text that each added; left out where each is known to be one token.
    texts: Sequence[str] = ()
    reported_tokens: int | None = None
    # Known where every chunk carries a running count.
    first_chunk_tokens: int | None = None
    finish_reason: str | None = None
    # Reasoning that was counted and never streamed. The two counts above leave it out.
    hidden_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Reply:
    number: int
    asked_tokens: int
    # Where its latencies start: the due time in an open loop, else the same as sent_s.
    began_s: float
    sent_s: float
    ended_s: float
    chunks: Chunks = Chunks()
    error: str | None = None
    stalled: bool = False
    conversation: int = 0
    # The HTTP status; 0 where none came.
    status: int = 0
    # All that the server wrote, where the shard keeps text.
    text: str | None = None


@dataclass(frozen=True)
class Recording:
    """All that one process saw, and how well it kept up."""

    replies: tuple[Reply, ...]
    # For each poll of the loop, how long its oldest bytes waited until they were handled.
    lags_s: Sequence[float]
    busy_share: float
    resent: int
    # Why requests were abandoned or left unsent, if any were.
    gave_up: str | None
