"""Replies become one row of numbers for each request."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.load.counting import Tokens
from workers.load.records import Reply

Samples = dict[str, NDArray[Any]]


def samples_of(replies: Sequence[Reply], counts: Sequence[Tokens | None], servers: int) -> Samples:
    """A request with no count failed, and its latencies are NaN. `itl_ms` is pooled."""
    began_s = np.array([reply.began_s for reply in replies])
    first_s = np.array([tokens.arrivals_s[0] if tokens else np.nan for tokens in counts])
    last_s = np.array([tokens.arrivals_s[-1] if tokens else np.nan for tokens in counts])
    decoded = np.array([_tokens_after_first_chunk(tokens) or np.nan for tokens in counts])
    gaps_s = [np.diff(tokens.arrivals_s) for tokens in counts if tokens]
    return {
        "start_s": began_s - began_s.min(),
        "instance": np.array([reply.conversation % servers for reply in replies]),
        "completed": np.array([tokens is not None for tokens in counts]),
        "output_tokens": np.array([tokens.count if tokens else 0 for tokens in counts]),
        "chunks": np.array([len(tokens.arrivals_s) if tokens else 0 for tokens in counts]),
        "send_delay_ms": 1000 * (np.array([reply.sent_s for reply in replies]) - began_s),
        "ttft_ms": 1000 * (first_s - began_s),
        "tpot_ms": 1000 * (last_s - first_s) / decoded,
        "e2e_ms": 1000 * (last_s - began_s),
        "itl_ms": (1000 * np.concatenate([[], *gaps_s])).astype(np.float32),
    }


def _tokens_after_first_chunk(tokens: Tokens | None) -> int:
    if not tokens or len(tokens.arrivals_s) < 2:
        return 0
    # A first chunk that claims every token carried the final count, not a running one.
    first = tokens.in_first_chunk or 1
    return tokens.count - (first if first < tokens.count else 1)
