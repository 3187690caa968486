"""What stands in for the model under every engine: the tokens with which it answers a request.

An answer depends on its request alone, and is as long as the request allows. It reasons if the
server parses reasoning, and then keeps to a schema, calls the prompt's first tool, or is plain text
in the script of the prompt's end.
"""

from __future__ import annotations

import json
import os
import re
import string
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import cycle
from os.path import commonprefix
from typing import Any

from .schemas import FREE_TEXT, example_of

SENTENCE = " the river runs past a small town where people walk along its banks and"
# Tokenizers split many of these characters, so a detokenizer has to hold bytes back.
OTHER_SCRIPTS = " 河水 流过 小镇 люди гуляют вдоль улицы नदी बहती है 강가를 걷는다 🌊 🏘"
THINK_MARKS = ("<think>", "</think>")
DEFAULT_DRAFT_ACCEPTANCE_PCT = 70

# A chat request with no limit may fill the context, which a model that can stop would not do.
_LONGEST_CLOSED_ANSWER_TOKENS = 1024
_PROMPT_END_TOKENS = 48
_GENERATION_PROMPT_TOKENS = 8
_TOOL_NAME_TOKENS, _TOOL_SCHEMA_TOKENS = 256, 512
_TOOL = re.compile(r'"name":\s*"([^"]+)".*?"parameters":\s*(?=\{)', re.DOTALL)
_BITS_PER_MASK_WORD = 32

# Bit i of the words says whether a grammar allows token i next.
Mask = Sequence[int]


class Model:
    def __init__(self, tokenizer: Any, think_marks: tuple[str, str] | None = None) -> None:
        """`think_marks` open and close reasoning, where the server parses it."""
        self._tokenizer = tokenizer
        self._think = [self._encode(mark) for mark in think_marks or ()]
        self.end_of_reasoning = self._think[1][-1] if self._think else None
        self._end = [tokenizer.eos_token_id]
        self.sentence = self._encode(SENTENCE)
        self._other_scripts = self._encode(OTHER_SCRIPTS)
        word = self._encode(' "parameters":')
        self._tool_token = max(word, key=lambda token: len(tokenizer.decode([token])))
        marks = '"}],:' + string.digits + string.ascii_letters + string.punctuation
        self.ways_out = self._end + [self._encode(mark)[-1] for mark in marks]
        accepted_pct = os.environ.get("PERFCI_DRAFT_ACCEPTANCE_PCT", DEFAULT_DRAFT_ACCEPTANCE_PCT)
        self.draft_acceptance = float(accepted_pct) / 100
        self._words = lru_cache(256)(self._uncached_words)
        self._around_free_text = lru_cache(256)(self._uncached_around_free_text)
        self._call_of = lru_cache(256)(self._uncached_call_of)

    def answer(
        self,
        prompt: Sequence[int],
        max_tokens: int,
        ignore_eos: bool,
        schema: Any = None,
        tags: str | None = None,
    ) -> Answer:
        """`schema` is a JSON schema or its text, and `tags` a grammar of structural tags."""
        ending = self._tokenizer.decode(list(prompt[-_PROMPT_END_TOKENS:]))
        is_english = 10 * len(ending.encode("ascii", "ignore")) >= 9 * len(ending)
        document = self._tool_call(prompt, tags) if schema is None else _document_of(schema)
        # An end token that is also the last one allowed counts as cut off.
        length = max_tokens if ignore_eos else min(max_tokens - 2, _LONGEST_CLOSED_ANSWER_TOKENS)
        text = self.sentence if is_english else self._other_scripts

        def script(opening: list[int] | None) -> list[int]:
            head, tail = self._around_free_text(document) if document else ([], [])
            spare = length - len(head) - len(tail or ())
            thought: list[int] = []
            if opening is not None:
                words = (spare if tail is None else spare // 2) - len(opening + self._think[1])
                thought = opening + self._words(is_english, words) + self._think[1]
            if document is None or tail is None:
                return thought + head
            return thought + head + self._words(is_english, spare - len(thought)) + tail

        then = self._end if document else text
        return Answer(self, script(self._opening(prompt)), then, lambda: script(None))

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def _opening(self, prompt: Sequence[int]) -> list[int] | None:
        """The tokens that open reasoning, unless the template did. None if there is to be none."""
        end = list(prompt[-_GENERATION_PROMPT_TOKENS:])
        if not self._think or _holds(end, self._think[1]):
            return None
        return [] if _holds(end, self._think[0]) else self._think[0]

    def _uncached_words(self, is_english: bool, count: int) -> list[int]:
        """Exactly that many tokens, which end on a whole character."""
        text = SENTENCE if is_english else OTHER_SCRIPTS
        tokens: list[int] = []
        for word in cycle([self._encode(f" {word}") for word in text.split()]):
            if len(tokens) + len(word) > count:
                break
            tokens += word
        return tokens + self.sentence[:1] * (count - len(tokens))

    def _uncached_around_free_text(self, document: str) -> tuple[list[int], list[int] | None]:
        """The tokens before and after the first string that may be of any length, if it has one."""
        head, found, tail = document.partition(FREE_TEXT)
        return self._encode(head), self._encode(tail.replace(FREE_TEXT, "river")) if found else None

    def _tool_call(self, prompt: Sequence[int], tags: str | None) -> str | None:
        """Templates list tools as JSON. To decode whole prompts would take the host's time."""
        try:
            at = prompt.index(self._tool_token)
        except ValueError:
            return None
        near = prompt[max(0, at - _TOOL_NAME_TOKENS) : at + _TOOL_SCHEMA_TOKENS]
        text = self._tokenizer.decode(list(near))
        tool = _TOOL.search(text)
        if tool is None:
            return None
        try:
            schema, _ = json.JSONDecoder().raw_decode(text, tool.end())
        except ValueError:
            schema = {}
        return self._call_of(tool[1], _document_of(schema), tags)

    def _uncached_call_of(self, name: str, arguments: str, tags: str | None) -> str:
        """Write a call as the grammar or the model's template would, or else in Hermes' form."""
        for begin, end in _json_tags_in(json.loads(tags or "null")):
            if f'"{name}"' in begin:
                return begin + arguments + end
        function = {"name": name, "arguments": json.loads(arguments)}
        call = {"id": "call00001", "type": "function", "function": function}
        question = [{"role": "user", "content": "Go on."}]
        answered = [*question, {"role": "assistant", "content": "", "tool_calls": [call]}]
        try:
            render = self._tokenizer.apply_chat_template
            before = render(question, tokenize=False, add_generation_prompt=True)
            after = render(answered, tokenize=False)
            written: str = after[len(commonprefix([before, after])) :]  # noqa: RUF071 (these are no paths)
            written = written.rpartition(THINK_MARKS[1])[2].partition(self._tokenizer.eos_token)[0]
        except Exception:
            # A template is the model's own program, and may raise anything.
            written = ""
        if name in written:
            return written.strip()
        return f"<tool_call>\n{json.dumps(function)}\n</tool_call>"


class Answer:
    """A script, and then some tokens over and over."""

    def __init__(
        self, model: Model, script: list[int], then: list[int], unreasoned: Callable[[], list[int]]
    ) -> None:
        self._model, self._script, self._then, self._unreasoned = model, script, then, unreasoned
        self.length = 0
        self._is_astray = False
        self._drafts_owed = 0.0

    def next_token(self, mask: Mask | None = None) -> int:
        """Where a grammar forbids the script, the answer ends as soon as the grammar lets it."""
        token = self._token_at(self.length)
        if mask is not None:
            if self.length == 0 and not _allows(mask, token):
                # The engine holds that reasoning is over.
                self._script = self._unreasoned()
                token = self._token_at(0)
            self._is_astray = self._is_astray or not _allows(mask, token)
            if self._is_astray:
                token = _way_out(mask, self._model.ways_out)
        self.length += 1
        return token

    def drafts(self, count: int) -> list[int]:
        return [self._token_at(self.length + ahead) for ahead in range(count)]

    def verify(self, drafts: Sequence[int], masks: Sequence[Mask] | None) -> list[int]:
        """Accept the stated share of the drafts, and add a token. There is a mask for each."""
        self._drafts_owed += self._model.draft_acceptance * len(drafts)
        accepted = min(int(self._drafts_owed + 1e-9), len(drafts))
        self._drafts_owed -= accepted
        tokens = [self.next_token(None if masks is None else masks[0])]
        for index in range(accepted):
            # A mask holds only if the drafts before it were taken. Older releases also fail to
            # advance a grammar over what follows the reasoning in the same step.
            is_last = tokens[-1] != drafts[index] or tokens[-1] == self._model.end_of_reasoning
            if masks is not None and is_last:
                break
            tokens.append(self.next_token(None if masks is None else masks[index + 1]))
        return tokens

    def _token_at(self, position: int) -> int:
        past = position - len(self._script)
        return self._script[position] if past < 0 else self._then[past % len(self._then)]


def _document_of(schema: Any) -> str:
    return json.dumps(example_of(json.loads(schema) if isinstance(schema, str) else schema))


def _json_tags_in(grammar: Any) -> Iterator[tuple[str, str]]:
    if isinstance(grammar, dict):
        begin, end = grammar.get("begin"), grammar.get("end")
        if isinstance(begin, str) and isinstance(end, str) and begin.rstrip().endswith(":"):
            yield begin, end
        grammar = list(grammar.values())
    if isinstance(grammar, list):
        for part in grammar:
            yield from _json_tags_in(part)


def _holds(tokens: list[int], part: list[int]) -> bool:
    return any(tokens[at : at + len(part)] == part for at in range(len(tokens)))


def _allows(mask: Mask, token: int) -> bool:
    word, bit = divmod(token, _BITS_PER_MASK_WORD)
    return bool(int(mask[word]) >> bit & 1)


def _way_out(mask: Mask, preferred: list[int]) -> int:
    for token in preferred:
        if _allows(mask, token):
            return token
    for index, word in enumerate(map(int, mask)):
        if word:
            return index * _BITS_PER_MASK_WORD + (word & -word).bit_length() - 1
    return preferred[0]
