"""Tell a cap on streams from the progress of requests that were all sent at once.

At a cap the open streams keep producing, but their number has stopped growing. A busy server may
also just be slow to admit requests, as behind a router. So one stream is dropped, and the cap
stands only if one other takes its place, and no more follow for as long as the earlier ones took to
start.
"""

import operator
from collections.abc import Sequence
from typing import Literal

from workers.load.records import Reply

# A server that still adds streams after this many chunks for each request counts as having no cap.
# With more, an engine's KV cache would fill, at a number of streams that depends on timing. One
# that adds none for as many is at its cap, even if it never replaces the stream that was dropped.
_PATIENCE_CHUNKS = 150
# Each open stream must advance this often. A backlog that arrives at once is one advance.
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
        """`chunks` has a count for each request in flight, and `replies` are of the others."""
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
        if not chunks or self._begun == self._sent:
            all_served = self._begun == self._sent and self._begun_at_drop is None
            return "no cap" if all_served else "found"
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
