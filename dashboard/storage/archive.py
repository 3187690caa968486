"""A backup's container: a gzipped tar of plain files, with a manifest first.

Headers are handled one at a time. `tarfile.open` remembers every member, and reads an extended
header of any size into memory.
"""

import gzip
import io
import tarfile
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from pydantic import AwareDatetime, Field, ValidationError

from perfci.errors import BadInput
from perfci.wire.base import Value

# Increase this only if an earlier release would misread the archive. Older formats stay readable.
FORMAT = 1
MANIFEST = "perfci-backup.json"

_BLOCK = tarfile.BLOCKSIZE
_CHUNK_BYTES = 2**20
_MAX_MANIFEST_BYTES = 2**16
_FOREIGN = "not a perfci backup. Name a file that `perfci backup` wrote."
_TRUNCATED = "the backup is cut short. Copy it again, or use an earlier one."


class Unreadable(BadInput):
    """An archive cannot be read. The message leaves its name for the caller to add."""


class _StreamCut(Unreadable):
    """The gzip stream ends early. That is reported as truncation even in the first header."""


def damaged(what: str) -> Unreadable:
    return Unreadable(f"the backup is damaged ({what}). Copy it again, or use an earlier one.")


def too_new(what: str) -> Unreadable:
    return Unreadable(f"a newer perfci made this backup ({what}). Upgrade perfci to restore it.")


class _Format(Value):
    format: int = Field(ge=1, strict=True)


class Manifest(_Format):
    release: str = Field(pattern=r"^[!-~]{1,100}$")
    migration: str = Field(pattern=r"^[0-9A-Za-z_]{1,200}$")
    made_at: AwareDatetime


class Writer:
    def __init__(self, file: IO[bytes], manifest: Manifest) -> None:
        # Use the fastest level, since samples, profiles and git's packs are compressed already.
        self._stream = gzip.GzipFile("", "wb", compresslevel=1, fileobj=file)
        self.add(MANIFEST, io.BytesIO(manifest.model_dump_json(indent=2).encode() + b"\n"))

    def add(self, name: str, source: IO[bytes]) -> None:
        header = tarfile.TarInfo(name)
        header.size = source.seek(0, io.SEEK_END)
        header.mode, header.mtime = 0o600, int(time.time())
        source.seek(0)
        # In a single header, only USTAR has room for a long path, and only GNU for 8 GiB or more.
        is_small = header.size < 2**33
        self._stream.write(header.tobuf(tarfile.USTAR_FORMAT if is_small else tarfile.GNU_FORMAT))
        for start in range(0, header.size, _CHUNK_BYTES):
            self._stream.write(source.read(min(_CHUNK_BYTES, header.size - start)))
        self._stream.write(bytes(-header.size % _BLOCK))

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with self._stream:
            if not failure:
                self._stream.write(bytes(2 * _BLOCK))


@dataclass(frozen=True)
class Member:
    name: str
    size_bytes: int
    chunks: Iterator[bytes]

    def read(self, max_bytes: int) -> bytes:
        if self.size_bytes > max_bytes:
            raise damaged(f"{self.name} is over {max_bytes:,} bytes")
        return b"".join(self.chunks)


def read_archive(file: IO[bytes]) -> tuple[Manifest, Iterator[Member]]:
    """The checksum comes last, so the archive is known to be whole only once all is read."""
    members = _members(gzip.GzipFile("", "rb", fileobj=file))
    try:
        first = next(members, None)
    except _StreamCut:
        raise
    except Unreadable:
        raise Unreadable(_FOREIGN) from None
    if first is None or first.name != MANIFEST:
        raise Unreadable(_FOREIGN)
    text = first.read(_MAX_MANIFEST_BYTES)
    try:
        # The format is read on its own, since a later format may change every other field.
        if (given := _Format.model_validate_json(text).format) > FORMAT:
            raise too_new(f"format {given}")
        return Manifest.model_validate_json(text), members
    except ValidationError:
        raise damaged(f"{MANIFEST} cannot be read") from None


def _members(stream: gzip.GzipFile) -> Iterator[Member]:
    while any(block := _read(stream, _BLOCK)):
        try:
            header = tarfile.TarInfo.frombuf(block, "utf-8", "replace")
        except tarfile.HeaderError as error:
            raise damaged(str(error)) from error
        if header.type != tarfile.REGTYPE or header.size < 0:
            raise damaged(f"{header.name!r} is not a plain file")
        chunks = _chunks(stream, header.size)
        yield Member(header.name, header.size, chunks)
        for _ in chunks:
            pass
        _read(stream, -header.size % _BLOCK)
    padding = _read(stream, _CHUNK_BYTES, whole=False)
    if any(padding) or len(padding) == _CHUNK_BYTES:
        raise damaged("something follows its end")


def _chunks(stream: gzip.GzipFile, size_bytes: int) -> Iterator[bytes]:
    for start in range(0, size_bytes, _CHUNK_BYTES):
        yield _read(stream, min(_CHUNK_BYTES, size_bytes - start))


def _read(stream: gzip.GzipFile, size_bytes: int, *, whole: bool = True) -> bytes:
    try:
        data = stream.read(size_bytes)
    except EOFError as error:
        raise _StreamCut(_TRUNCATED) from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise damaged(str(error)) from error
    if whole and len(data) < size_bytes:
        raise Unreadable(_TRUNCATED)
    return data
