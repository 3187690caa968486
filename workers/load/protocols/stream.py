"""What the protocols share: a body arrives in arbitrary pieces and becomes timed chunks."""

import json
from abc import ABC, abstractmethod
from array import array
from typing import Any, ClassVar

import orjson

from perfci.suite.workload import Workload
from workers.load.protocols.errors import BrokenStream, words_of_body, words_of_message
from workers.load.records import Chunks, Request
from workers.load.request_body import Fields, body_of

# Where a request gives no limit, the model's context is the only one.
_UNLIMITED_TOKENS = 2**17


class Stream(ABC):
    route: ClassVar[str]
    marks_its_end: ClassVar[bool]
    names_a_model: ClassVar[bool]

    def __init__(self, request: Request, workload: Workload) -> None:
        self.request, self._workload = request, workload
        self.arrivals_s = array("d")
        # Whether the server has marked the end, which may come before the body's own.
        self.over = False
        self._texts: list[str] = []
        self._reported_tokens: int | None = None
        self._first_chunk_tokens: int | None = None
        self._finish_reason: str | None = None

    @abstractmethod
    def _own_fields(self, model: str | None) -> Fields:
        """The protocol's fields, but for the output length."""

    @abstractmethod
    def feed(self, data: bytes, arrival_s: float) -> None:
        """Take the next bytes of the body. Raises BrokenStream."""

    @abstractmethod
    def _flush(self) -> None:
        """Take a last message that lacks its delimiter."""

    def body(self, model: str | None) -> Fields:
        fields = self._own_fields(model)
        return body_of(fields, self._workload, self._whole_prompt(), self.request.output_tokens)

    def _whole_prompt(self) -> str:
        earlier = [turn.prompt + turn.answer for turn in self.request.history]
        return " ".join([*earlier, self.request.prompt])

    def most_tokens(self) -> int:
        """How many tokens a sound server may send."""
        choices = self._workload.body.get("n")
        each = self.request.output_tokens if self._workload.limits_length else _UNLIMITED_TOKENS
        return each * choices if isinstance(choices, int) and choices > 1 else each

    def text(self) -> str:
        """All that the server wrote."""
        # JSON can spell half a character, which can be neither sent nor stored.
        return "".join(self._texts).encode(errors="replace").decode()

    def answer(self) -> str:
        """What the next turn of a conversation carries."""
        return self.text()

    def finish(self) -> Chunks:
        """The body has ended. Raises BrokenStream."""
        self._flush()
        count = len(self._texts)
        if count == 0 or (count == 1 and not self._texts[0] and not self._reported_tokens):
            raise BrokenStream("the stream held no tokens; is the prompt too long for the model?")
        ended_properly = self.over or not self.marks_its_end
        if not self._finish_reason and ended_properly and self._workload.server_chooses_length:
            self._finish_reason = "stop"
        one_token_each = count == (self._reported_tokens or self.request.output_tokens)
        return Chunks(
            self.arrivals_s,
            () if one_token_each and self._texts[0] and self._texts[-1] else self._texts,
            self._reported_tokens,
            self._first_chunk_tokens,
            self._finish_reason,
        )


def parse(data: bytes) -> Any:
    """The JSON value, or None."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        pass
    # Half a character, or a NaN among log probabilities, spoils no timing.
    try:
        return json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None


def garbled(data: bytes) -> BrokenStream:
    return BrokenStream(f"the stream is garbled or cut short: {words_of_body(data[:120])}")


def reported_error(message: Any) -> BrokenStream:
    return BrokenStream(f"error inside the stream: {words_of_message(message)}")
