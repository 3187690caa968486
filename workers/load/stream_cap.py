"""Tell a cap on streams from the progress of requests that were all sent at once.

At a cap the open streams keep producing, but their number has stopped growing. A busy server may
also just be slow to admit requests, as behind a router. So one stream is dropped, and the cap
stands if one other takes its place, and no more follow for as long as the earlier ones took to
start. It also stands if the number of streams stays flat for a whole budget of chunks.
"""

import operator
from collections.abc import Sequence
from typing import Literal

from workers.load.records import Reply

# A few failed requests are no cap, so this share of those sent counts as all of them.
NEARLY_ALL = 0.95
# The search's budget, in chunks for each request sent. A server that still adds streams when it is
# spent has no cap. Going on would fill its KV cache, at a number of streams that depends on timing.
_PATIENCE_CHUNKS = 150
# A plateau counts once the open streams have advanced this many times each since the last one
# began. A backlog that arrives at once is one advance.
_MIN_ADVANCES = 16

# "found" means that `peak` is the answer, and "no cap" that more requests would show none either.
Step = Literal["wait", "drop a stream", "found", "no cap"]


class CapWatch:
    def __init__(self, sent: int) -> None:
        self.peak = 0
        self._sent = sent
        self._begun = self._dropped = self._advances = 0
        self._all_chunks = self._all_chunks_at_peak = 0
        self._begun_at_s = self._peak_at_s = 0.0
        self._begun_at_drop: int | None = None
        self._chunks: Sequence[int] = ()

    def next_step(self, elapsed_s: float, chunks: Sequence[int], replies: Sequence[Reply]) -> Step:
        """`chunks` counts each unfinished request's chunks. `replies` are the finished ones."""
        streaming, completed = sum(map(bool, chunks)), sum(not each.error for each in replies)
        self._note_progress(elapsed_s, chunks, begun=streaming + completed + self._dropped)
        if streaming + self._dropped == self._sent:
            self.peak = self._sent
            return "found"
        if streaming > self.peak:
            self.peak, self._peak_at_s, self._begun_at_drop = streaming, elapsed_s, None
            self._all_chunks_at_peak = self._all_chunks
        if self._all_chunks_at_peak > _PATIENCE_CHUNKS * self._sent:
            return "no cap"
        if self._all_chunks - self._all_chunks_at_peak > _PATIENCE_CHUNKS * self._sent:
            return "found"
        none_waits = streaming == len(chunks)
        if completed and none_waits and self._begun >= NEARLY_ALL * self._sent:
            # Early answers ended before the last began. That shows a cap only after a plateau.
            return "no cap" if self._begun_at_drop is None else "found"
        if not chunks:
            return "found"
        if not streaming or self._advances < _MIN_ADVANCES * streaming:
            return "wait"
        if self._begun_at_drop is None and len(chunks) > streaming:
            self._dropped, self._begun_at_drop = self._dropped + 1, self._begun
            return "drop a stream"
        is_replaced = self._begun != self._begun_at_drop
        return "found" if is_replaced and elapsed_s - self._begun_at_s > self._peak_at_s else "wait"

    def _note_progress(self, elapsed_s: float, chunks: Sequence[int], begun: int) -> None:
        self._advances += sum(map(operator.gt, chunks, self._chunks))
        self._all_chunks += max(0, sum(chunks) - sum(self._chunks))
        self._chunks = chunks
        if begun > self._begun:
            self._begun, self._begun_at_s, self._advances = begun, elapsed_s, 0
