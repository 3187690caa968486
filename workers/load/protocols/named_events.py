"""OpenAI's Responses route and Anthropic's Messages route, whose events each name their type."""

from abc import abstractmethod
from typing import Any

from workers.load.protocols.openai import ChatStream
from workers.load.protocols.stream import (
    BrokenStream,
    Fields,
    garbled,
    reported_error,
    words_of_message,
)
from workers.load.records import Message


class NamedEventsStream(ChatStream):
    def _own_fields(self, model: str | None) -> Fields:
        fields = super()._own_fields(model)
        del fields["stream_options"]
        return fields

    def _spelled(self, message: Message) -> Message:
        content = message.get("content")
        if type(content) is not list:
            return message
        return message | {"content": [*map(self._converted_part, content)]}

    @abstractmethod
    def _converted_part(self, part: Fields) -> Fields:
        """Return a part of an OpenAI chat message as this protocol writes it."""

    def _take(self, message: Any, data: bytes, arrival_s: float) -> None:
        try:
            kind = message.get("type")
            if kind == "error" or message.get("error") or (kind is None and "detail" in message):
                raise reported_error(message)
            self._take_named(kind or "", message, arrival_s)
        except (AttributeError, LookupError, TypeError) as error:
            raise garbled(data) from error

    @abstractmethod
    def _take_named(self, kind: str, message: Fields, arrival_s: float) -> None: ...

    def _add(self, text: object, arrival_s: float, *, is_answer: bool, is_reasoning: bool) -> None:
        if isinstance(text, str):
            self._texts.append(text)
            self.arrivals_s.append(arrival_s)
            self._streams_reasoning |= is_reasoning
            if is_answer:
                self._content.append(text)

    def _note_usage(self, usage: Fields | None) -> None:
        if usage:
            self._reported_tokens = self._count(usage.get("output_tokens"))
            self._note_reasoning(usage.get("output_tokens_details"))


class ResponsesStream(NamedEventsStream):
    route = "/v1/responses"
    length_field = "max_output_tokens"
    messages_field = "input"

    def _own_fields(self, model: str | None) -> Fields:
        # A server that stores responses would seem to leak.
        return super()._own_fields(model) | {"store": False}

    def _converted_part(self, part: Fields) -> Fields:
        if part.get("type") == "image_url":
            url = part["image_url"]["url"]
            return {"type": "input_image", "image_url": url, "detail": "auto"}
        return part | {"type": "input_text"} if part.get("type") == "text" else part

    def _take_named(self, kind: str, message: Fields, arrival_s: float) -> None:
        if kind.endswith(".delta"):
            is_answer = kind == "response.output_text.delta"
            text = message.get("delta")
            self._add(text, arrival_s, is_answer=is_answer, is_reasoning="reasoning" in kind)
        elif kind in ("response.failed", "response.cancelled"):
            raise BrokenStream(f"{kind}: {words_of_message(message.get('response'))}")
        elif kind in ("response.completed", "response.incomplete"):
            response = message.get("response") or {}
            self._note_usage(response.get("usage"))
            is_cut = kind == "response.incomplete" or response.get("status") == "incomplete"
            self._finish_reason, self.over = "length" if is_cut else "stop", True


class AnthropicStream(NamedEventsStream):
    route = "/v1/messages"
    required_headers = (("anthropic-version", "2023-06-01"),)
    api_key_header = "x-api-key"

    def _own_fields(self, model: str | None) -> Fields:
        fields = super()._own_fields(model)
        # This protocol has no system role.
        messages = fields["messages"]
        system = [each["content"] for each in messages if each.get("role") == "system"]
        if system and all(isinstance(text, str) for text in system):
            others = [each for each in messages if each.get("role") != "system"]
            fields |= {"system": "\n".join(system), "messages": others}
        return fields

    def _converted_part(self, part: Fields) -> Fields:
        if part.get("type") != "image_url":
            return part
        url = part["image_url"]["url"]
        media_type, is_inline, data = url.removeprefix("data:").partition(";base64,")
        inline = {"type": "base64", "media_type": media_type, "data": data}
        return {"type": "image", "source": inline if is_inline else {"type": "url", "url": url}}

    def _take_named(self, kind: str, message: Fields, arrival_s: float) -> None:
        if kind == "content_block_delta":
            delta = message["delta"]
            text = delta.get("text", delta.get("thinking", delta.get("partial_json")))
            self._add(text, arrival_s, is_answer="text" in delta, is_reasoning="thinking" in delta)
        elif kind == "message_delta":
            self._note_usage(message.get("usage"))
            if reason := (message.get("delta") or {}).get("stop_reason"):
                self._finish_reason = "length" if reason == "max_tokens" else str(reason)
        elif kind == "message_stop":
            self.over = True
