"""Download a model's files from the hub, in a separate process so that it can be stopped.

It reads a Download as JSON from its first argument, and prints a DownloadOutcome as its last line.
"""

import json
import logging
import sys
import threading
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import psutil

from perfci.system.atomic_write import NO_ROOM

ANSWER_MARK = "perfci-hub:"
SMALL_FILES = ["*.json", "*.model", "*.model.v*", "*.txt", "*.py", "*.tiktoken", "*.jinja"]
_OTHER_FORMATS = ["onnx/*", "original/*"]
_PROGRESS_BYTES = 4096


@dataclass(frozen=True)
class Download:
    name: str
    revision: str | None = None
    # The first of these patterns that the model has files for is fetched.
    weights: tuple[str, ...] = ()
    # vLLM's --download-dir, which holds the weights alone.
    weights_cache: str | None = None


@dataclass(frozen=True)
class DownloadOutcome:
    # The snapshots that hold the files; the first has the config and the tokenizer.
    folders: tuple[str, ...] = ()
    # "not cached" is offline only. "refused" is any answer that waiting will not change.
    problem: Literal["not cached", "refused", "unreachable", "no room"] | None = None
    detail: str = ""


def _fetch(download: Download) -> DownloadOutcome:
    from huggingface_hub import HfApi, constants, snapshot_download

    name, revision, offline = download.name, download.revision, constants.HF_HUB_OFFLINE
    if not offline:
        # snapshot_download would silently fall back on the cache, but a server might fail, so check
        # that the hub answers.
        HfApi().model_info(name, revision=revision or "main")

    def snapshot(patterns: list[str], cache: str | None) -> Path:
        folder = snapshot_download(
            name,
            revision=revision,
            cache_dir=cache,
            allow_patterns=patterns,
            ignore_patterns=_OTHER_FORMATS,
            local_files_only=offline,
        )
        return Path(folder)

    small = snapshot(SMALL_FILES, None)
    for pattern in download.weights:
        folder = snapshot([pattern], download.weights_cache)
        if any(folder.glob(pattern)):
            return DownloadOutcome((str(small), str(folder)))
    if offline and download.weights:
        return DownloadOutcome(problem="not cached")
    return DownloadOutcome((str(small),))


def _problem(error: Exception) -> DownloadOutcome:
    from huggingface_hub import constants
    from huggingface_hub.errors import HFValidationError

    first: BaseException = error
    while first.__cause__ and not hasattr(first, "response"):
        first = first.__cause__
    status = getattr(getattr(first, "response", None), "status_code", None)
    detail = f"HTTP {status}" if status else str(first).partition("\n")[0] or type(first).__name__
    if constants.HF_HUB_OFFLINE:
        return DownloadOutcome(problem="not cached")
    if isinstance(error, OSError) and (error.errno in NO_ROOM or error.filename):
        return DownloadOutcome(problem="no room", detail=str(error))
    if status in (400, 401, 403, 404) or isinstance(error, HFValidationError):
        return DownloadOutcome(problem="refused", detail=detail)
    return DownloadOutcome(problem="unreachable", detail=detail)


def _show_progress() -> None:
    """Print progress, since the parent process treats silence as a hub that hangs."""
    process, shown_bytes = psutil.Process(), 0
    while True:
        time.sleep(0.5)
        if (written_bytes := process.io_counters().write_chars) > shown_bytes + _PROGRESS_BYTES:
            print(f"{written_bytes} bytes written", flush=True)
            shown_bytes = written_bytes


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    threading.Thread(target=_show_progress, daemon=True).start()
    try:
        answer = _fetch(Download(**json.loads(sys.argv[1])))
    except Exception as error:
        # The library's errors come from whichever HTTP client its release uses.
        answer = _problem(error)
    print(f"\n{ANSWER_MARK}{json.dumps(asdict(answer))}\n", end="", flush=True)
