"""How a run stops short: a stage, a reason and the tail of a log."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from perfci.errors import BadInput, PerfciError
from perfci.system.atomic_write import NO_ROOM
from perfci.system.git import RemoteError, without_credentials
from perfci.system.home import home_dir
from perfci.wire.failures import FailureCause, Stage, usual_cause
from perfci.wire.masking import Secrets
from perfci.wire.results import ArmName, Failure, RunResult, Trial

TAIL_CHARACTERS = 6000
TAIL_LINES = 40
MAX_LOG_BYTES = 4 * 2**20
# This much is dropped on each side of a cut, since half a secret would escape masking.
CUT_MARGIN_BYTES = 4096
MIN_FREE_BYTES = 100 * 2**20
MIN_FREE_INODES = 1000

_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|\0")
_ERROR_LINE = re.compile(r"\b\w*(Error|Exception): |\b(error|cause): ")
# vLLM's front end fails with one of these, long after another process has printed why.
_POINTER_TO_CAUSE = re.compile(r"(Error|Exception): .*(root cause|Engine process failed to start)")
# As in "(EngineCore pid=7) ERROR 01-02 03:04:05 [core.py:9] ".
_VLLM_PREFIX = re.compile(r"^(\([^()]* pid=\d+\) )?(ERROR [\d: -]+\[?[\w./-]+:\d+\] )?")
_NOT_FATAL = re.compile(r"(DEBUG|INFO|WARNING) ")
# When the tail ends at an earlier root cause, this many of the log's last lines follow it.
_LINES_AFTER_CAUSE = 5
_GITS_WORDS_FOR_NO_ROOM = ("unable to write file", "Out of diskspace")


class StageFailed(PerfciError):
    def __init__(
        self,
        stage: Stage,
        reason: str,
        log: Path | None = None,
        *,
        cause: FailureCause | None = None,
    ) -> None:
        """`log` must already be masked and clipped."""
        super().__init__(reason)
        self.log = log.read_bytes() if log else b""
        self.failure = Failure(
            stage=stage,
            cause=cause or usual_cause(stage),
            reason=reason,
            log_tail=_tail(_lines(self.log)),
        )

    def __reduce__(self) -> tuple[object, ...]:
        return StageFailed, (self.failure.stage, self.failure.reason), self.__dict__

    def amend(self, **fields: object) -> None:
        self.failure = self.failure.model_copy(update=fields)
        self.args = (self.failure.reason,)


@contextmanager
def blamed_on(arm: ArmName) -> Iterator[None]:
    try:
        yield
    except StageFailed as error:
        if error.failure.policy.blames_commit:
            error.amend(arm=arm)
        raise


@contextmanager
def during(stage: Stage) -> Iterator[None]:
    """Bad input that shows only once a run is under way fails that run."""
    try:
        yield
    except BadInput as error:
        cause: FailureCause | None = "remote" if isinstance(error, RemoteError) else None
        raise StageFailed(stage, str(error), cause=cause) from error


def is_disk_full() -> bool:
    disk = os.statvfs(home_dir())
    # Some file systems count no inodes.
    lacks_inodes = disk.f_files > 0 and disk.f_favail < MIN_FREE_INODES
    return lacks_inodes or shutil.disk_usage(home_dir()).free < MIN_FREE_BYTES


def failed_result(failure: Failure, trials: Sequence[Trial] = ()) -> RunResult:
    """A full disk can break any stage, so it overrides the cause that the stage gave."""
    # A run that ends frees its own files, so only its log may still show it.
    said = failure.reason + failure.log_tail
    signs = [os.strerror(code) for code in NO_ROOM]
    if failure.stage == "checkout":
        signs += _GITS_WORDS_FOR_NO_ROOM
    if any(sign in said for sign in signs) or is_disk_full():
        reason = f"the worker ran out of disk space; make room on its host. {failure.reason}"
        failure = Failure(
            stage="worker", cause="disk-full", reason=reason, log_tail=failure.log_tail
        )
    return RunResult(state="failed", trials=tuple(trials), failure=failure)


def last_error(log: Path) -> str:
    """Return ": " and the log's root cause or last error, or "" if it has neither."""
    lines = _lines(log.read_bytes())
    index = _root_cause_index(lines)
    if index is None:
        index = _last_error_index(lines, max(0, len(lines) - TAIL_LINES), len(lines))
    if index is None:
        return ""
    error, *following = (_VLLM_PREFIX.sub("", line).strip() for line in lines[index : index + 3])
    if "validation error" in error:
        # Pydantic gives a count, and the errors below it.
        error = " ".join([error, *following])
    return f": {without_credentials(error)[:400]}"


def _lines(log: bytes) -> list[str]:
    return _TERMINAL_CODE.sub("", log.decode(errors="replace")).splitlines()


def _last_error_index(lines: list[str], start: int, end: int) -> int | None:
    return next((n for n in reversed(range(start, end)) if _ERROR_LINE.search(lines[n])), None)


def _root_cause_index(lines: list[str]) -> int | None:
    """If an error only refers to an earlier one, return the index of the earlier one's line."""
    index = next((n for n, line in enumerate(lines) if _POINTER_TO_CAUSE.search(line)), None)
    while index is not None:
        index = _last_error_index(lines, 0, index)
        if index is not None and not _NOT_FATAL.match(_VLLM_PREFIX.sub("", lines[index])):
            return index
    return None


def _tail(lines: list[str]) -> str:
    cause = _root_cause_index(lines)
    if cause is not None and (left_out := len(lines) - cause - 3 - _LINES_AFTER_CAUSE) > 0:
        gap = f"[perfci left out {left_out} lines]"
        lines = [*lines[: cause + 3], gap, *lines[-_LINES_AFTER_CAUSE:]]
    return without_credentials("\n".join(lines[-TAIL_LINES:]))[-TAIL_CHARACTERS:]


def clipped_log(log: Path, secrets: Secrets) -> bytes:
    """Mask a log's secrets. A long log keeps only its start, with the settings, and its end."""
    excess = log.stat().st_size - MAX_LOG_BYTES
    with log.open("rb") as file:
        if excess <= 0:
            return secrets.masked_bytes(file.read(MAX_LOG_BYTES))
        start = secrets.masked_bytes(file.read(MAX_LOG_BYTES // 2))[:-CUT_MARGIN_BYTES]
        file.seek(excess, 1)
        end = secrets.masked_bytes(file.read(MAX_LOG_BYTES // 2))[CUT_MARGIN_BYTES:]
    return start + f"\n[perfci left out {excess + 2 * CUT_MARGIN_BYTES} bytes]\n".encode() + end
