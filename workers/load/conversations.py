"""The later turns of conversations. Each waits for the answer before it, and then for its pause."""

import heapq
import math
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import replace

from workers.load.records import Request, Turn


class Conversations:
    def __init__(self, requests: Iterable[Request]) -> None:
        self._later: defaultdict[int, deque[Request]] = defaultdict(deque)
        for request in requests:
            if request.turn:
                self._later[request.conversation].append(request)
        # A heap, by the time at which each is due.
        self._pausing: list[tuple[float, int, Request]] = []

    @property
    def pausing(self) -> int:
        return len(self._pausing)

    @property
    def next_due_s(self) -> float:
        return self._pausing[0][0] if self._pausing else math.inf

    def take_next(self) -> Request:
        return heapq.heappop(self._pausing)[2]

    def continues(self, request: Request) -> bool:
        return bool(self._later.get(request.conversation))

    def note_answer(self, request: Request, answer: str | None, ended_s: float) -> None:
        """A turn that failed has no answer, and the conversation goes on without it."""
        history = request.history
        if answer is not None:
            history = (*history, Turn(request.prompt, request.messages, answer))
        following = replace(self._later[request.conversation].popleft(), history=history)
        heapq.heappush(self._pausing, (ended_s + following.pause_s, following.number, following))
