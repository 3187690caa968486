"""Seeded text of an exact length in tokens, and made-up images."""

import base64
import io
from bisect import bisect_left

import numpy as np

from workers.load.tokenizer import Tokenizer

# These words are short and common, so that nearly every tokenizer has each as one token.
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
# Chinese, Japanese, Korean, Hindi, Thai, Arabic and emoji. Few tokenizers have these whole.
_MIXED_WORDS = """
    河流 山脉 图书馆 蝴蝶 鲸鱼 麒麟 葡萄 翻译 隧道 钥匙 さくら でんしゃ 図書館 カメラ
    바다 도서관 무지개
    नदी पुस्तक बादल खिड़की แม่น้ำ หนังสือ ผีเสื้อ مكتبة نافذة سحاب 🦒 🧭 🪁 🫖 🛶
"""
_HISTORY_MESSAGE_TOKENS = 500
_IMAGE_TILES, _IMAGE_PIXELS = 8, 224


class PromptWriter:
    """Warm-up prompts and measured ones never start with the same word, so share no prefix."""

    def __init__(
        self,
        tokenizer: Tokenizer | None,
        rng: np.random.Generator,
        warm_up: bool,
        *,
        mixed_scripts: bool = False,
    ) -> None:
        self._tokenizer, self._rng = tokenizer, rng
        words = (_MIXED_WORDS if mixed_scripts else _WORDS).split()
        single = _single_token_words(words, tokenizer) if tokenizer else words
        self._words_are_tokens = len(single) >= 16 and not mixed_scripts
        self._words = np.array(single if self._words_are_tokens else words, dtype=object)
        split = "\u0e00" if mixed_scripts else "d"
        self._openers = [word for word in self._words if (word < split) == warm_up] or words[:1]

    def history(self, tokens: int) -> list[str]:
        """Return earlier questions and answers, in turn, that hold so many tokens together."""
        if not tokens:
            return []
        count = 2 * max(1, round(tokens / _HISTORY_MESSAGE_TOKENS / 2))
        each = max(1, tokens // count)
        return [self.opening(each), *(self.continuation(each).lstrip() for _ in range(count - 1))]

    def image_url(self) -> str:
        """Return a picture of coloured tiles, which no cache of images holds."""
        from PIL import Image  # Few workloads need it.

        tiles = self._rng.integers(256, size=(_IMAGE_TILES, _IMAGE_TILES, 3), dtype=np.uint8)
        size, file = (_IMAGE_PIXELS, _IMAGE_PIXELS), io.BytesIO()
        Image.fromarray(tiles).resize(size, Image.Resampling.NEAREST).save(file, "PNG")
        return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"

    def opening(self, tokens: int) -> str:
        """Write the start of a prompt. Its length includes the tokens that the server adds."""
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
    """Return the words that are one token both at the start of a text and after a space."""
    counts = tokenizer.count([f"{word} {word}" for word in words])
    return [word for word, count in zip(words, counts, strict=True) if count == 2]
