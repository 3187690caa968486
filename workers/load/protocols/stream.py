"""What the protocols share: the request's body, and the answer as timed chunks or an error."""

import json
import re
from abc import ABC, abstractmethod
from array import array
from typing import Any, ClassVar

import orjson

from perfci.suite.workload import Workload
from workers.load.counting import likely_tokens
from workers.load.records import Chunks, Request

# Where a request gives no limit, the model's context is the only one.
_UNLIMITED_TOKENS = 2**17
# A server may count an end mark, or the rest of a speculative step.
_OVERSHOOT = 1.1
MAX_WORDS_CHARACTERS = 400
_MARKUP = re.compile(r"<(head|style|script)\b.*?</\1>|<[^<>]*>", re.IGNORECASE | re.DOTALL)
# Stands for the request's prompt in the text of a workload's `body`.
PROMPT_PLACEHOLDER = "{prompt}"

Fields = dict[str, Any]


class BrokenStream(Exception):
    """The request has failed; the message says why."""


class Stream(ABC):
    route: ClassVar[str]
    marks_its_end: ClassVar[bool]
    names_a_model: ClassVar[bool]
    length_field: ClassVar[str] = "max_tokens"
    required_headers: ClassVar[tuple[tuple[str, str], ...]] = ()
    # A header that carries the API key, beside Authorization.
    api_key_header: ClassVar[str | None] = None

    def __init__(self, request: Request, workload: Workload) -> None:
        self.request, self._workload = request, workload
        self.arrivals_s = array("d")
        # Whether the server has marked the end, which may come before the body's own.
        self.over = False
        self._texts: list[str] = []
        self._reported_tokens: int | None = None
        self._first_chunk_tokens: int | None = None
        self._finish_reason: str | None = None
        self._reasoning_tokens = 0
        self._streams_reasoning = False

    @abstractmethod
    def _own_fields(self, model: str | None) -> Fields:
        """Return the protocol's own fields, without the output length."""

    @abstractmethod
    def feed(self, data: bytes, arrival_s: float) -> None:
        """Take the next bytes of the body. Raises BrokenStream."""

    @abstractmethod
    def _flush(self) -> None:
        """Take a last message that lacks its delimiter."""

    def body(self, model: str | None) -> Fields:
        return self._body_with(model, self._whole_prompt())

    def _body_with(self, model: str | None, prompt: str) -> Fields:
        """Change the protocol's own fields as the workload says."""
        workload, length_field = self._workload, self._workload.max_tokens_field
        if length_field == "max_tokens":
            length_field = self.length_field
        length: Any = self.request.output_tokens
        for name in reversed(length_field.split(".")):
            length = {name: length}
        body = _merged(
            _merged(self._own_fields(model), length), _with_prompt(workload.body, prompt)
        )
        for dotted in workload.omit:
            _remove(body, dotted)
        return body

    def is_due_to_drop(self) -> bool:
        """Whether the workload wants the client to hang up now."""
        wanted = self._workload.cancel_after_tokens
        if not wanted or self._finish_reason or not self._texts:
            return False
        return max(len(self._texts), self._reported_tokens or 0) >= wanted

    def drop(self) -> None:
        self._finish_reason, self.over = "dropped", True

    def _whole_prompt(self) -> str:
        earlier = [turn.prompt + turn.answer for turn in self.request.history]
        return " ".join([*earlier, self.request.prompt])

    def most_tokens(self) -> int:
        """Return the most tokens that a correct server may send."""
        each = self.request.output_tokens if self._workload.limits_length else _UNLIMITED_TOKENS
        return each * self._workload.samples

    def text(self) -> str:
        """Return all that the server wrote."""
        # JSON can spell half a character, which can be neither sent nor stored.
        return "".join(self._texts).encode(errors="replace").decode()

    def answer(self) -> str:
        """Return the text that a conversation's next turn carries."""
        return self.text()

    def finish(self) -> Chunks:
        """The body has ended. Raises BrokenStream."""
        if self._finish_reason != "dropped":
            self._flush()
        count = len(self._texts)
        if count == 0 or (count == 1 and not self._texts[0] and not self._reported_tokens):
            raise BrokenStream("the stream held no tokens; is the prompt too long for the model?")
        ended_properly = self.over or not self.marks_its_end
        if not self._finish_reason and ended_properly and self._workload.server_chooses_length:
            self._finish_reason = "stop"
        reported, first, hidden = self._reported_tokens, self._first_chunk_tokens, 0
        if reported and not self._streams_reasoning:
            hidden = max(0, min(self._reasoning_tokens, reported - count))
            reported -= hidden
            first = first - hidden if first and first > hidden else first
        if reported:
            self._check_claim(reported)
        one_token_each = count == (reported or self.request.output_tokens)
        return Chunks(
            self.arrivals_s,
            () if one_token_each and self._texts[0] and self._texts[-1] else self._texts,
            reported,
            first,
            self._finish_reason,
            hidden,
        )

    def _check_claim(self, reported: int) -> None:
        """Reject a token count that neither the request nor the text can account for."""
        allowed = self.most_tokens()
        if reported > allowed:
            shown = max(len(self._texts), likely_tokens(self.text()))
            if reported > max(allowed, shown) * _OVERSHOOT + 1:
                raise BrokenStream(
                    f"the server's usage claims {reported} output tokens, of {allowed} allowed"
                )


def parse(data: bytes) -> Any:
    """Return the JSON value, or None if the bytes hold none."""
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


def words_of_body(body: bytes) -> str:
    text = body.decode(errors="replace")
    try:
        return words_of_message(json.loads(text))
    except (ValueError, RecursionError):
        is_page = text.lstrip().startswith("<")
        return _one_line(_MARKUP.sub(" ", text[:8192]) if is_page else text)


def words_of_message(message: Any) -> str:
    for key in ("error", "detail", "message"):
        if isinstance(message, dict) and message.get(key):
            message = message[key]
    return _one_line(message if isinstance(message, str) else json.dumps(message))


def _one_line(text: str) -> str:
    """Make the text safe to print and to store: short, and free of control characters."""
    shown = "".join(c if c.isprintable() else " " for c in text[: 8 * MAX_WORDS_CHARACTERS])
    return " ".join(shown.split())[:MAX_WORDS_CHARACTERS]


def _merged(fields: Fields, extra: Fields) -> Fields:
    """Tables merge at every depth. Any other value, a list too, replaces what was there."""
    merged = dict(fields)
    for name, value in extra.items():
        both_tables = isinstance(value, dict) and isinstance(fields.get(name), dict)
        merged[name] = _merged(fields[name], value) if both_tables else value
    return merged


def _with_prompt(value: Any, prompt: str) -> Any:
    """Return a copy, so that omitting a field leaves the workload as it was."""
    if isinstance(value, dict):
        return {name: _with_prompt(item, prompt) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_prompt(item, prompt) for item in value]
    return value.replace(PROMPT_PLACEHOLDER, prompt) if isinstance(value, str) else value


def _remove(fields: Any, dotted: str) -> None:
    name, _, rest = dotted.partition(".")
    if not isinstance(fields, dict):
        return
    if rest:
        _remove(fields.get(name), rest)
    else:
        fields.pop(name, None)
