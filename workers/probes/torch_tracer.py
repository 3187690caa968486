"""Have an engine record its own torch trace, through /start_profile and /stop_profile."""

import gzip
import io
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx

from perfci.diagnose.evidence import MAX_RANKS
from workers.probes.profiler import Profiles

MAX_TRACE_S = 2
WRITE_TIMEOUT_S = 180
# A trace whose size holds for this long is taken to be whole.
SETTLE_S = 2.0
NOT_OFFERED = (404, 405, 501)
NO_ROUTE = (
    "No torch trace was taken, since the engine has no /start_profile route. vLLM has one when "
    'perfci starts it: as a target of kind "vllm", or by a command that runs `vllm serve`.'
)


@contextmanager
def tracing_torch(url: str, trace_dir: Path) -> Iterator[Profiles]:
    """Have the server at `url` trace the start of the block, in one file for each rank.

    `trace_dir` is where the server was told to write traces. Tracing slows the engine several
    times over, so it must not overlap the sampling of stacks.
    """
    traces, block_ended = Profiles(), threading.Event()
    arguments = (url, trace_dir, block_ended, traces)
    tracer = threading.Thread(target=_trace, args=arguments, daemon=True)
    tracer.start()
    yield traces
    block_ended.set()
    tracer.join()


def _trace(url: str, trace_dir: Path, block_ended: threading.Event, traces: Profiles) -> None:
    post = partial(httpx.post, timeout=WRITE_TIMEOUT_S, trust_env=False)
    try:
        earlier = set(_sizes(trace_dir))
        started = post(f"{url}/start_profile")
        if started.status_code in NOT_OFFERED:
            traces.notes.append(NO_ROUTE)
            return
        started.raise_for_status()
        block_ended.wait(MAX_TRACE_S)
        post(f"{url}/stop_profile").raise_for_status()
        traces.files.extend(map(_gzipped, _written_since(earlier, trace_dir)[:MAX_RANKS]))
    except (httpx.HTTPError, OSError) as error:
        reason = str(error).partition("\n")[0]
        traces.notes.append(f"No torch trace was taken: {reason}.")


def _sizes(trace_dir: Path) -> dict[Path, int]:
    paths = (path for path in trace_dir.rglob("*.json*") if not path.is_symlink())
    return {path: path.stat().st_size for path in paths}


def _written_since(earlier: set[Path], trace_dir: Path) -> list[Path]:
    """Wait for the new traces, since vLLM answers /stop_profile long before it has written them."""
    deadline, before = time.monotonic() + WRITE_TIMEOUT_S, None
    while time.monotonic() < deadline:
        sizes = {path: size for path, size in _sizes(trace_dir).items() if path not in earlier}
        if sizes and all(sizes.values()) and sizes == before:
            # vLLM's API process writes a trace of its own, with no kernels in it.
            return sorted(path for path in sizes if "async_llm" not in path.name) or [*sizes]
        before = sizes
        time.sleep(SETTLE_S)
    raise TimeoutError(f"the server wrote none within {WRITE_TIMEOUT_S} s")


def _gzipped(trace: Path) -> bytes:
    if trace.suffix == ".gz":
        return trace.read_bytes()
    # A plain trace may take gigabytes, so it is compressed piece by piece.
    packed = io.BytesIO()
    with trace.open("rb") as plain, gzip.open(packed, "wb", compresslevel=1) as packer:
        shutil.copyfileobj(plain, packer)
    return packed.getvalue()
