"""The OpenAI routes: deltas as server-sent events."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

from perfci.suite.workload import Workload
from workers.load.protocols.events import EventReader, StreamEvent
from workers.load.protocols.stream import (
    BrokenStream,
    Fields,
    Stream,
    garbled,
    parse,
    reported_error,
    words_of_body,
)
from workers.load.records import Message, Request, Turn

_FAILED_FINISHES = ("abort", "error")


class OpenAIStream(Stream):
    names_a_model = marks_its_end = True

    def __init__(self, request: Request, workload: Workload) -> None:
        super().__init__(request, workload)
        self._events = EventReader()
        self._has_total = False

    @abstractmethod
    def _prompt_fields(self) -> dict[str, Any]: ...

    @abstractmethod
    def _text_of(self, choice: dict[str, Any]) -> str | None:
        """Return the text that a choice adds, or None if it cannot be a token."""

    def _own_fields(self, model: str | None) -> dict[str, Any]:
        return {
            **({"model": model} if model else {}),
            **self._prompt_fields(),
            "stream": True,
            "stream_options": {"include_usage": True, "continuous_usage_stats": True},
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

    def _take_all(self, events: Iterable[StreamEvent]) -> None:
        for data, arrival_s, is_error in events:
            if is_error:
                raise BrokenStream(f"error inside the stream: {words_of_body(data)}")
            if data == b"[DONE]":
                self.over = True
                # Like a finish reason, a final token count shows that the stream is complete.
                if self._has_total and not self._finish_reason:
                    self._finish_reason = "stop"
            elif not self.over:
                self._take(parse(data), data, arrival_s)

    def _take(self, message: Any, data: bytes, arrival_s: float) -> None:
        try:
            choices = message.get("choices")
            if message.get("error") or (choices is None and _is_error_message(message)):
                raise reported_error(message)
            usage = message.get("usage")
            count = self._count(usage.get("completion_tokens")) if usage else None
            if usage and len(usage) > 1:
                self._note_reasoning(usage.get("completion_tokens_details") or usage)
            text = self._text_of(choices[0]) if choices else None
            reason = choices[0].get("finish_reason") if choices else None
        except (AttributeError, LookupError, TypeError) as error:
            raise garbled(data) from error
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

    @staticmethod
    def _count(given: object) -> int | None:
        return given if type(given) is int and 0 <= given < 2**31 else None

    def _note_reasoning(self, details: object) -> None:
        if isinstance(details, dict) and (count := details.get("reasoning_tokens")):
            self._reasoning_tokens = self._count(count) or 0


def _is_error_message(message: dict[str, Any]) -> bool:
    return message.get("object") == "error" or "detail" in message or "message" in message


class CompletionsStream(OpenAIStream):
    route = "/v1/completions"

    def _prompt_fields(self) -> dict[str, Any]:
        return {"prompt": self._whole_prompt()}

    def _text_of(self, choice: dict[str, Any]) -> str | None:
        text = choice.get("text")
        return text if isinstance(text, str) else None


class ChatStream(OpenAIStream):
    route = "/v1/chat/completions"
    messages_field = "messages"

    def __init__(self, request: Request, workload: Workload) -> None:
        super().__init__(request, workload)
        self._content: list[str] = []

    def _prompt_fields(self) -> dict[str, Any]:
        opening = self.request.history[0] if self.request.history else self.request
        return {self.messages_field: self._messages_of(opening)}

    def _messages_of(self, turn: Turn | Request) -> list[Message]:
        messages = turn.messages or ({"role": "user", "content": turn.prompt},)
        return [self._spelled(message) for message in messages]

    def _spelled(self, message: Message) -> Message:
        """Return a chat message as this protocol writes it."""
        return message

    def body(self, model: str | None) -> Fields:
        """The workload's `body` may replace the opening messages; later turns follow them."""
        request, history = self.request, self.request.history
        body = self._body_with(model, history[0].prompt if history else request.prompt)
        if history and isinstance(messages := body.get(self.messages_field), list):
            following: list[Turn | Request] = [*history[1:], request]
            for earlier, later in zip(history, following, strict=True):
                messages.append({"role": "assistant", "content": earlier.answer})
                messages += self._messages_of(later)
        return body

    def answer(self) -> str:
        """Clients do not send reasoning back, so it is used only if there is no other text."""
        return "".join(self._content).encode(errors="replace").decode() or self.text()

    def _text_of(self, choice: dict[str, Any]) -> str | None:
        delta = choice.get("delta") or choice.get("message") or {}
        text = delta.get("content") or delta.get("reasoning_content") or delta.get("reasoning")
        if text and isinstance(text, str):
            if delta.get("content"):
                self._content.append(text)
            else:
                self._streams_reasoning = True
            return text
        if calls := delta.get("tool_calls"):
            function = calls[0].get("function") or {}
            return str(function.get("arguments") or function.get("name") or " ")
        return "" if delta.get("content") == "" and not delta.get("role") else None
