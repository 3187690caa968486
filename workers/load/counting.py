"""How many tokens a stream held, and whether it was cut short.

The server's own count is used where it gives one. Otherwise the length was fixed with
`ignore_eos`, so the count is the one asked for, unless the chunks and their text fall short of it.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, pairwise

from workers.load.records import Reply
from workers.load.tokenizer import Tokenizer

_LIKELY_TOKEN = re.compile(r"[A-Za-z0-9_]{1,7}|\S|\n")
# How far an estimate may fall short, as a share of the tokens that it found beyond one a chunk.
_SLACK_WITH_TOKENIZER, _SLACK_WITHOUT = 0.25, 0.6
# It may also fall short by this share of the tokens asked for, since a dropped frame can hide a
# token that has no text.
_SLACK_OF_ASKED = 0.02


@dataclass(frozen=True, slots=True)
class Tokens:
    count: int
    # These are the arrival times of the chunks that held tokens.
    arrivals_s: Sequence[float]
    # None where chunks held several tokens and the first one's share is unknown.
    in_first_chunk: int | None
    # Those of `count` that were never streamed, and came before the first chunk.
    hidden: int = 0


class CutShort(Exception):
    pass


def tokens_of(reply: Reply, tokenizer: Tokenizer | None) -> Tokens:
    chunks, asked = reply.chunks, reply.asked_tokens
    expected = chunks.reported_tokens or asked
    arrivals_s, texts = chunks.arrivals_s, chunks.texts
    if len(texts) > expected or (texts and not chunks.first_chunk_tokens):
        kept = _token_chunks(texts, expected, chunks.finish_reason is not None)
        arrivals_s, texts = list(compress(arrivals_s, kept)), list(compress(texts, kept))
    if not arrivals_s:
        raise CutShort("the stream held no text")
    count, first = chunks.reported_tokens or len(arrivals_s), chunks.first_chunk_tokens
    if len(arrivals_s) >= expected:
        first = 1
    elif not (first and chunks.reported_tokens):
        sizes, slack = _estimate_sizes(texts, asked, tokenizer)
        if not chunks.reported_tokens:
            reached = chunks.finish_reason == "length" and slack > 0
            count = asked if reached or sum(sizes) + slack >= asked else sum(sizes)
        first = sizes[0] if sum(sizes) == count else None
    count += chunks.hidden_tokens
    if count < asked and not chunks.finish_reason:
        raise CutShort(f"the stream was cut short: {count} of {asked} tokens came")
    return Tokens(count, arrivals_s, first, chunks.hidden_tokens)


def likely_tokens(text: str) -> int:
    """Estimate a text's tokens with no tokenizer."""
    return len(_LIKELY_TOKEN.findall(text))


def _token_chunks(texts: Sequence[str], expected: int, finished: bool) -> list[bool]:
    """Say which chunks hold tokens.

    An empty chunk may be half a character or a special token, or may only open or close the stream.
    """
    filled = [bool(text) for text in texts]
    surplus = len(texts) - expected
    if surplus == 0 or (surplus == 1 and finished and not filled[-1]):
        return [index < expected for index in range(len(texts))]
    if sum(filled) >= expected or not any(filled):
        return filled
    first, last = filled.index(True), len(filled) - 1 - filled[::-1].index(True)
    if surplus > 0:
        first = min(first, max(0, last + 1 - expected))
        last = max(last, first + expected - 1)
    return [first <= index <= last for index in range(len(texts))]


def _estimate_sizes(
    texts: Sequence[str], asked: int, tokenizer: Tokenizer | None
) -> tuple[list[int], float]:
    """Estimate the tokens in each chunk, and how many more there may have been."""
    unit = texts[0]
    words = [len(text.split()) for text in texts]
    whole_words = all(words) and _is_one_token_per_word(texts, max(words))
    if tokenizer:
        distinct = list(set(texts))
        counts = dict(zip(distinct, tokenizer.count(distinct), strict=True))
        sizes = [max(1, counts[text]) for text in texts]
        if not whole_words or sizes != words:
            return sizes, _slack(sizes, asked, _SLACK_WITH_TOKENIZER)
    if whole_words:
        return words, 0
    if unit and all(text == unit * (len(text) // len(unit)) for text in texts):
        return [max(1, len(text) // len(unit)) for text in texts], 0
    sizes = [max(1, likely_tokens(text)) for text in texts]
    return sizes, _slack(sizes, asked, _SLACK_WITHOUT)


def _is_one_token_per_word(texts: Sequence[str], most_words: int) -> bool:
    """Whether each word is one token: no chunk ends inside a word, and no word looks longer."""
    if not all(one[-1].isspace() or following[0].isspace() for one, following in pairwise(texts)):
        return False
    return most_words == 1 or all(map(_LIKELY_TOKEN.fullmatch, "".join(texts).strip().split(" ")))


def _slack(sizes: list[int], asked: int, share: float) -> float:
    return share * (sum(sizes) - len(sizes)) + _SLACK_OF_ASKED * asked
