"""Count tokens as a model does."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from perfci.errors import BadInput
from perfci.system.text_files import read_text

MAX_TOKENIZER_BYTES = 2**28


class Tokenizer:
    def __init__(self, path: Path) -> None:
        import tokenizers

        text = read_text(path, MAX_TOKENIZER_BYTES)
        try:
            self._compiled = tokenizers.Tokenizer.from_str(text).compile()
            # What the server adds to every prompt, such as a start token.
            self.added = self.count(["the"], as_prompts=True)[0] - self.count(["the"])[0]
        except Exception as error:  # The library raises no narrower class.
            raise BadInput(
                f"{path}: not a tokenizer ({str(error)[:200]}). Give the model's tokenizer.json."
            ) from error

    def count(self, texts: Sequence[str], as_prompts: bool = False) -> list[int]:
        encodings = self._compiled.encode_batch(
            texts, add_special_tokens=as_prompts, padding=None, truncation=None
        )
        return [len(encoding) for encoding in encodings]


def load_tokenizer(path: Path | None) -> Tokenizer | None:
    """Return the same object for as long as the file is unchanged."""
    return _load(path, version_of(path)) if path else None


@lru_cache(maxsize=2)
def _load(path: Path, version: object) -> Tokenizer:
    return Tokenizer(path)


def version_of(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
