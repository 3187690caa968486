"""How a run stops short: a stage, a reason and the tail of a log."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from perfci.errors import BadInput, PerfciError
from perfci.system.git import without_credentials
from perfci.wire.masking import Secrets
from perfci.wire.results import ArmName, Failure, Stage

TAIL_BYTES = 6000
TAIL_LINES = 40
MAX_LOG_BYTES = 4 * 2**20
# Dropped at each side of a cut, where half a secret would not be known for one.
CUT_MARGIN_BYTES = 4096

_FAULTS_OF_THE_HOST = ("placement", "worker")
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|\0")
_ERROR_LINE = re.compile(r"\b\w*(Error|Exception): |\b(error|cause): ")


class StageFailed(PerfciError):
    def __init__(self, stage: Stage, reason: str, log: Path | None = None) -> None:
        super().__init__(reason)
        self.failure = Failure(stage=stage, reason=reason, log_tail=log_tail(log) if log else "")

    def __reduce__(self) -> tuple[object, ...]:
        return StageFailed, (self.failure.stage, self.failure.reason), {"failure": self.failure}


@contextmanager
def blamed_on(arm: ArmName) -> Iterator[None]:
    try:
        yield
    except StageFailed as error:
        if error.failure.stage not in _FAULTS_OF_THE_HOST:
            error.failure = error.failure.model_copy(update={"arm": arm})
        raise


@contextmanager
def during(stage: Stage) -> Iterator[None]:
    """Bad input that shows only once a run is under way fails that run."""
    try:
        yield
    except BadInput as error:
        raise StageFailed(stage, str(error)) from error


def log_tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - TAIL_BYTES))
        text = _TERMINAL_CODE.sub("", file.read(TAIL_BYTES).decode(errors="replace"))
    return without_credentials("\n".join(text.splitlines()[-TAIL_LINES:]))


def last_error(log: Path) -> str:
    """The last line that reads like an error, as the end of a sentence; or nothing."""
    lines = [line.strip() for line in log_tail(log).splitlines() if _ERROR_LINE.search(line)]
    return f": {lines[-1][:400]}" if lines else ""


def clipped_log(log: Path, secrets: Secrets) -> bytes:
    """With its secrets masked. Of a long log: its start, which holds the settings, and its end."""
    excess = log.stat().st_size - MAX_LOG_BYTES
    with log.open("rb") as file:
        if excess <= 0:
            return secrets.masked_bytes(file.read(MAX_LOG_BYTES))
        start = secrets.masked_bytes(file.read(MAX_LOG_BYTES // 2))[:-CUT_MARGIN_BYTES]
        file.seek(excess, 1)
        end = secrets.masked_bytes(file.read(MAX_LOG_BYTES // 2))[CUT_MARGIN_BYTES:]
    return start + f"\n[perfci left out {excess + 2 * CUT_MARGIN_BYTES} bytes]\n".encode() + end
