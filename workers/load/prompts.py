"""Seeded text of an exact length in tokens."""

from bisect import bisect_left

import numpy as np

from workers.load.tokenizer import Tokenizer

# Short and common, so that nearly every tokenizer has each as one token.
_WORDS = """
    the of and to in is it you that he was for on are with as his they be at one have this from or
    had by hot but some what there we can out other were all your when up use word how said an each
    she which do their time if will way about many then them would write like so these her long
    make thing see him two has look more day could go come did my sound no most number who over
    know water than call first people may down side been now find any new work part take get place
    made live where after back little only round man year came show every good me give our under
    name very through just form much great think say help low line before turn cause same mean move
    right boy old too does tell set three want air well also play small end put home read hand port
    large add even land here must big high such follow act why ask men change went light kind off
    need house try us again point world near build self head stand own page should found answer
    school grow study still learn plant cover food sun four let keep eye never last door city tree
    cross hard start might story saw far sea draw left late run while press close night real life
"""


class PromptWriter:
    """Warm-up prompts and measured ones never start with the same word, so share no prefix."""

    def __init__(self, tokenizer: Tokenizer | None, rng: np.random.Generator, warm_up: bool):
        self._tokenizer, self._rng = tokenizer, rng
        words = _WORDS.split()
        single = _single_token_words(words, tokenizer) if tokenizer else words
        self._words_are_tokens = len(single) >= 16
        self._words = np.array(single if self._words_are_tokens else words, dtype=object)
        self._openers = [word for word in self._words if (word < "d") == warm_up] or words[:1]

    def opening(self, tokens: int) -> str:
        """The start of a prompt, which counts the tokens that the server adds to it."""
        tokens = max(1, tokens - (self._tokenizer.added if self._tokenizer else 0))
        opener = self._openers[self._rng.integers(len(self._openers))]
        return self._extend(opener, 1, tokens)

    def continuation(self, tokens: int) -> str:
        return self._extend("", 0, tokens)

    def _extend(self, text: str, words_so_far: int, tokens: int) -> str:
        picks = self._rng.integers(len(self._words), size=tokens - words_so_far)
        text = " ".join([text, *self._words[picks].tolist()])
        if self._words_are_tokens or not self._tokenizer:
            return text
        count = self._tokenizer.count
        return text[: bisect_left(range(len(text)), tokens, key=lambda n: count([text[:n]])[0])]


def _single_token_words(words: list[str], tokenizer: Tokenizer) -> list[str]:
    """Those that are one token both at the start of a text and after a space."""
    counts = tokenizer.count([f"{word} {word}" for word in words])
    return [word for word, count in zip(words, counts, strict=True) if count == 2]
