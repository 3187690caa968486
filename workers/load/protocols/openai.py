"""The OpenAI routes: deltas as server-sent events."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

from workers.load.protocols.errors import BrokenStream, words_of_body
from workers.load.protocols.events import Event, EventReader
from workers.load.protocols.stream import Stream, garbled, parse, reported_error
from workers.load.records import Request

_FAILED_FINISHES = ("abort", "error")


class OpenAIStream(Stream):
    names_a_model = True

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._events = EventReader()
        self._has_total = False

    @abstractmethod
    def _prompt_fields(self) -> dict[str, Any]: ...

    @abstractmethod
    def _text_of(self, choice: dict[str, Any]) -> str | None:
        """What a choice adds; None where it cannot be a token."""

    def question(self, model: str | None) -> dict[str, Any]:
        return {
            **({"model": model} if model else {}),
            **self._prompt_fields(),
            "stream": True,
            "stream_options": {"include_usage": True, "continuous_usage_stats": True},
            "max_tokens": self.request.output_tokens,
            "temperature": 0,
            "ignore_eos": True,
        }

    def feed(self, data: bytes, arrival_s: float) -> None:
        # Nearly every read is one whole event.
        is_whole = self._events.between_events and data[:7] == b"data: {" and data[-2:] == b"\n\n"
        if is_whole and not self.over and (message := parse(data[6:])):
            self._take(message, data, arrival_s)
        else:
            self._take_all(self._events.feed(data, arrival_s))

    def _flush(self) -> None:
        self._take_all(self._events.flush())

    def _take_all(self, events: Iterable[Event]) -> None:
        for data, arrival_s, is_error in events:
            if is_error:
                raise BrokenStream(f"error inside the stream: {words_of_body(data)}")
            if data == b"[DONE]":
                self.over = True
                # A closing total says as plainly as a reason does that nothing was lost.
                if self._has_total and not self._finish_reason:
                    self._finish_reason = "stop"
            elif not self.over:
                self._take(parse(data), data, arrival_s)

    def _take(self, message: Any, data: bytes, arrival_s: float) -> None:
        try:
            choices = message.get("choices")
            if message.get("error") or (choices is None and _is_a_complaint(message)):
                raise reported_error(message)
            usage = message.get("usage")
            count = usage.get("completion_tokens") if usage else None
            text = self._text_of(choices[0]) if choices else None
            reason = choices[0].get("finish_reason") if choices else None
        except (AttributeError, LookupError, TypeError) as error:
            raise garbled(data) from error
        if type(count) is not int or not 0 <= count < 2**31:
            count = None
        # Half a character is a token with no text; a running count tells it from a heartbeat.
        if text or (text == "" and (count is None or count > (self._reported_tokens or 0))):
            if not self._texts and count and not reason:
                self._first_chunk_tokens = count
            self._texts.append(text)
            self.arrivals_s.append(arrival_s)
        if count:
            self._reported_tokens, self._has_total = count, not choices
        if reason:
            if reason in _FAILED_FINISHES:
                raise BrokenStream(f'the server ended the stream with finish_reason "{reason}"')
            self._finish_reason = str(reason)


def _is_a_complaint(message: dict[str, Any]) -> bool:
    return message.get("object") == "error" or "detail" in message or "message" in message


class CompletionsStream(OpenAIStream):
    route = "/v1/completions"

    def _prompt_fields(self) -> dict[str, Any]:
        return {"prompt": self.request.prompt}

    def _text_of(self, choice: dict[str, Any]) -> str | None:
        text = choice.get("text")
        return text if isinstance(text, str) else None


class ChatStream(OpenAIStream):
    route = "/v1/chat/completions"

    def _prompt_fields(self) -> dict[str, Any]:
        return {"messages": [{"role": "user", "content": self.request.prompt}]}

    def _text_of(self, choice: dict[str, Any]) -> str | None:
        delta = choice.get("delta") or choice.get("message") or {}
        text = delta.get("content") or delta.get("reasoning_content") or delta.get("reasoning")
        if text and isinstance(text, str):
            return text
        if calls := delta.get("tool_calls"):
            function = calls[0].get("function") or {}
            return str(function.get("arguments") or function.get("name") or " ")
        return "" if delta.get("content") == "" and not delta.get("role") else None
