"""Open a profile, however it was saved, and tell its kind by its content."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, Literal

from perfci.errors import BadInput
from perfci.system.text_files import encoding_of

MAX_UNPACKED_BYTES = 4 * 2**30
# Real profiles shrink some 10 to 100 times.
MAX_GZIP_RATIO = 250
RATIO_CHECKED_FROM_BYTES = 32 * 2**20
CHUNK_CHARS = 2**20
ENCODING_SAMPLE_BYTES = 2**16

ProfileFormat = Literal["folded", "speedscope", "trace"]
EXPECTED = "Give a py-spy profile (--format raw or speedscope) or a torch.profiler trace."


@contextmanager
def open_chunks(
    path: Path, max_chars: int = MAX_UNPACKED_BYTES, limit: str = "4 GiB"
) -> Iterator[Iterator[str]]:
    """Yield the file's text in pieces, unpacked and decoded. `limit` is `max_chars` in words."""
    try:
        with ExitStack() as opened:
            packed = opened.enter_context(path.open("rb"))
            source: io.BufferedReader | gzip.GzipFile = packed
            if packed.peek(2)[:2] == b"\x1f\x8b":
                source = opened.enter_context(gzip.GzipFile(fileobj=packed))
            encoding = encoding_of(source.read(ENCODING_SAMPLE_BYTES))
            if encoding is None:
                raise BadInput(f"{path}: binary data, not a profile. {EXPECTED}")
            source.seek(0)
            text = io.TextIOWrapper(source, encoding, errors="replace")
            yield _bounded_chunks(path, text, packed, max_chars, limit)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise BadInput(f"{path}: the gzip data is truncated or damaged. Copy it again.") from error
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}. Check the path.") from error


def _bounded_chunks(
    path: Path, text: io.TextIOBase, packed: BinaryIO, max_chars: int, limit: str
) -> Iterator[str]:
    size = 0
    while chunk := text.read(CHUNK_CHARS):
        size += len(chunk)
        if size > max_chars:
            raise BadInput(f"{path}: larger than the limit of {limit}. Profile a shorter time.")
        if size > max(RATIO_CHECKED_FROM_BYTES, MAX_GZIP_RATIO * packed.tell()):
            raise BadInput(
                f"{path}: unpacks to over {MAX_GZIP_RATIO} times its size, like a gzip bomb. "
                "If it is a real profile, unpack it first."
            )
        if "\0" in chunk:
            raise BadInput(f"{path}: binary data, not a profile. {EXPECTED}")
        yield chunk


def kind_of(path: Path) -> ProfileFormat:
    if path.exists() and not path.is_file():
        raise BadInput(f"{path}: not a regular file. {EXPECTED}")
    with open_chunks(path) as chunks:
        start = next(filter(None, map(str.lstrip, chunks)), "")
    if not start:
        raise BadInput(f"{path}: empty. Profile the server while it is under load.")
    if start.startswith(("<?xml", "<svg", "<!DOCTYPE")):
        raise BadInput(f"{path}: a picture or page, not a profile. {EXPECTED}")
    if re.match(r'\{\s*("|\}|$)', start):
        is_speedscope = re.search(r'speedscope\.app|"(profiles|shared)"\s*:', start)
        return "speedscope" if is_speedscope and '"traceEvents"' not in start else "trace"
    return "trace" if re.match(r"\[\s*([\[\]{]|$)", start) else "folded"
