"""Uploads that wait on disk, in order, until the service has taken them."""

import io
import logging
import threading
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote, unquote

from perfci.system.api_client import Refused, Remote
from perfci.system.atomic_write import write_durably

Body = str | bytes | Path

log = logging.getLogger(__name__)


class Spool:
    """Each file is the body of one idempotent PUT, named by its sequence number and its path."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sending = threading.Lock()
        folder.mkdir(exist_ok=True)
        for half_written in folder.glob(".*.draft"):
            half_written.unlink()
        self._last = max((int(each.name.partition("-")[0]) for each in self._waiting()), default=0)

    def add(self, path: str, body: Body) -> None:
        """Save an upload. If the disk is full, this keeps none of it and raises OSError."""
        self._last += 1
        upload = self._folder / f"{self._last:012d}-{quote(path, safe='')}"
        with _opened(body) as source:
            write_durably(upload, iter(lambda: source.read(2**20), b""))

    def send(self, remote: Remote) -> None:
        """Upload all that waits. On ServiceUnavailable, what is left stays for later."""
        with self._sending:
            while waiting := self._waiting():
                for upload in waiting:
                    _put(remote, unquote(upload.name.partition("-")[2]), upload)
                    upload.unlink()

    def send_unspooled(self, remote: Remote, path: str, body: Body) -> None:
        """Send what the disk has no room for, after all that is waiting."""
        self.send(remote)
        _put(remote, path, body)

    def _waiting(self) -> list[Path]:
        return sorted(self._folder.glob("[0-9]*"))


def _put(remote: Remote, path: str, body: Body) -> None:
    try:
        with _opened(body) as content:
            remote.call("PUT", quote(path), content=content)
    except Refused as error:
        log.warning("the service refused %s: %s", path, error)


def _opened(body: Body) -> BinaryIO:
    if isinstance(body, Path):
        return body.open("rb")
    return io.BytesIO(body.encode() if isinstance(body, str) else body)
