"""Read text files in any common encoding and with any line endings."""

from pathlib import Path

from charset_normalizer import CharsetMatch, from_bytes

from perfci.errors import BadInput

# Only these are tried, since one accented letter is too little to choose among all code pages.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
# Logs and configuration hold more symbols than the prose that the default of 0.2 suits.
_MAX_MESS = 0.5


def read_text(path: Path, max_bytes: int) -> str:
    """Return a file's text with plain newlines, whatever its encoding and line ends."""
    data, is_whole = read_start(path, max_bytes)
    if not is_whole:
        raise BadInput(f"{path}: larger than the limit of {max_bytes / 2**20:g} MiB.")
    return decode_text(data, str(path))


def read_start(path: Path, max_bytes: int) -> tuple[bytes, bool]:
    """Return a file's first bytes, and whether they are all of it."""
    try:
        with path.open("rb") as file:
            return file.read(max_bytes), not file.read(1)
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}. Check the path.") from error


def decode_text(data: bytes, source: str) -> str:
    match = _best_match(data)
    if match is None or "\0" in str(match):
        raise BadInput(f"{source}: not a text file that can be decoded. Save it as UTF-8 text.")
    return str(match).replace("\r\n", "\n").replace("\r", "\n")


def encoding_of(start: bytes) -> str | None:
    """Guess a large file's encoding from its first bytes. Return None if they are not text."""
    match = _best_match(without_a_cut_character(start))
    if match is None:
        return None
    return "utf_8_sig" if match.encoding == "utf_8" else match.encoding


def without_a_cut_character(start: bytes) -> bytes:
    """Trim back to ASCII, since a cut character would make the whole text look wrongly encoded."""
    end = len(start)
    while end > 4 and not start[end - 4 : end].isascii():
        end -= 4
    return start[:end]


def _best_match(data: bytes) -> CharsetMatch | None:
    return from_bytes(data, cp_isolation=_ENCODINGS, threshold=_MAX_MESS).best()
