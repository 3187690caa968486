"""Have an engine record its own torch trace, through /start_profile and /stop_profile."""

import gzip
import shutil
import threading
import time
from pathlib import Path
from typing import Self

import httpx

from perfci.diagnose.evidence import MAX_RANKS

WRITE_TIMEOUT_S = 180
# A trace whose size holds for this long is taken to be whole.
SETTLE_S = 2.0
NOT_OFFERED = (404, 405, 501)
NO_ROUTE = (
    "No torch trace was taken, since the engine has no /start_profile route. vLLM has one when "
    'perfci starts it: as a target of kind "vllm", or by a command that runs `vllm serve`.'
)


class TorchTracer:
    """The server at `url` traces the block's first `max_s` seconds. Failures become `notes`.

    `trace_dir` is where the server was told to write traces. Tracing slows the engine several
    times over, so it must not overlap a StackSampler.
    """

    def __init__(self, url: str, trace_dir: Path, folder: Path, max_s: float = 2) -> None:
        # One for each rank, gzipped.
        self.files: list[Path] = []
        self.notes: list[str] = []
        self._url = url.rstrip("/")
        self._trace_dir = trace_dir
        self._folder = folder
        self._max_s = max_s
        self._block_ended = threading.Event()
        self._tracing = threading.Thread(target=self._trace, daemon=True)

    def __enter__(self) -> Self:
        self._tracing.start()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._block_ended.set()
        if error_type is None:
            self._tracing.join()

    def _trace(self) -> None:
        try:
            earlier = set(self._sizes())
            started = self._post("start_profile")
            if started.status_code in NOT_OFFERED:
                self.notes.append(NO_ROUTE)
                return
            started.raise_for_status()
            self._block_ended.wait(self._max_s)
            self._post("stop_profile").raise_for_status()
            for trace in self._written_since(earlier)[:MAX_RANKS]:
                self._keep(trace)
        except (httpx.HTTPError, OSError) as error:
            reason = str(error).partition("\n")[0]
            self.notes.append(f"No torch trace was taken: {reason}.")

    def _post(self, route: str) -> httpx.Response:
        return httpx.post(f"{self._url}/{route}", timeout=WRITE_TIMEOUT_S, trust_env=False)

    def _sizes(self) -> dict[Path, int]:
        paths = (path for path in self._trace_dir.rglob("*.json*") if not path.is_symlink())
        return {path: path.stat().st_size for path in paths}

    def _written_since(self, earlier: set[Path]) -> list[Path]:
        """vLLM answers /stop_profile long before its worker has written the trace."""
        deadline, before = time.monotonic() + WRITE_TIMEOUT_S, None
        while time.monotonic() < deadline:
            sizes = {path: size for path, size in self._sizes().items() if path not in earlier}
            if sizes and all(sizes.values()) and sizes == before:
                # vLLM's API process writes a trace of its own, with no kernels in it.
                return sorted(path for path in sizes if "async_llm" not in path.name) or [*sizes]
            before = sizes
            time.sleep(SETTLE_S)
        raise TimeoutError(f"the server wrote none within {WRITE_TIMEOUT_S} s")

    def _keep(self, trace: Path) -> None:
        kept = self._folder / f"trace-{len(self.files)}.json.gz"
        if trace.suffix == ".gz":
            shutil.copyfile(trace, kept)
        else:
            with trace.open("rb") as plain, gzip.open(kept, "wb", compresslevel=1) as packed:
                shutil.copyfileobj(plain, packed)
        self.files.append(kept)
