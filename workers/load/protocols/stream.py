"""What the protocols share: a body arrives in arbitrary pieces and becomes timed chunks."""

import json
from abc import ABC, abstractmethod
from array import array
from typing import Any, ClassVar

import orjson

from workers.load.protocols.errors import BrokenStream, words_of_body, words_of_message
from workers.load.records import Chunks, Request


class Stream(ABC):
    route: ClassVar[str]
    names_a_model: ClassVar[bool]

    def __init__(self, request: Request) -> None:
        self.request = request
        self.arrivals_s = array("d")
        # Whether the server has marked the end, which may come before the body's own.
        self.over = False
        self._texts: list[str] = []
        self._reported_tokens: int | None = None
        self._first_chunk_tokens: int | None = None
        self._finish_reason: str | None = None

    @abstractmethod
    def question(self, model: str | None) -> dict[str, Any]:
        """The request's JSON body."""

    @abstractmethod
    def feed(self, data: bytes, arrival_s: float) -> None:
        """Take the next bytes of the body. Raises BrokenStream."""

    @abstractmethod
    def _flush(self) -> None:
        """Take a last message that lacks its delimiter."""

    def finish(self) -> Chunks:
        """The body has ended. Raises BrokenStream."""
        self._flush()
        count = len(self._texts)
        if count == 0 or (count == 1 and not self._texts[0] and not self._reported_tokens):
            raise BrokenStream("the stream held no tokens; is the prompt too long for the model?")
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
