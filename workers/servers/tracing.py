"""Tell an engine where to leave its torch traces."""

import json
import re
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from workers.servers.launch import Process

_PROFILER_FLAG = "--profiler-config"
# Otherwise /stop_profile stalls every stream while vLLM builds a table of the trace, and its front
# end writes a second trace that holds no kernel.
_LEAN_CONFIG = {"torch_profiler_dump_cuda_time_total": False, "ignore_frontend": True}
_LEAN_VARIABLES = {
    "VLLM_TORCH_PROFILER_DUMP_CUDA_TIME_TOTAL": "0",
    "VLLM_TORCH_PROFILER_DISABLE_ASYNC_LLM": "1",
}
_RUNS_VLLM = re.compile(r"(.*/)?vllm|vllm\.entrypoints\.[\w.]+")
_RUNS_SGLANG = re.compile(r"(.*/)?sglang|sglang\.launch_server")


def with_tracing(process: Process, folder: Path | None) -> Process:
    """Older vLLM and SGLang read a variable, so any script may start them."""
    if folder is None:
        return process
    env = process.env | {"SGLANG_TORCH_PROFILER_DIR": str(folder)}
    if _PROFILER_FLAG not in process.host.environment.inventory.vllm_flags:
        return replace(
            process, env=env | _LEAN_VARIABLES | {"VLLM_TORCH_PROFILER_DIR": str(folder)}
        )
    has_flag = any(word.startswith(_PROFILER_FLAG) for word in process.argv)
    if has_flag or not any(map(_RUNS_VLLM.fullmatch, _program_words(process))):
        return replace(process, env=env)
    config = json.dumps({"profiler": "torch", "torch_profiler_dir": str(folder), **_LEAN_CONFIG})
    return replace(process, env=env, argv=[*process.argv, _PROFILER_FLAG, config])


def runs_an_engine(process: Process) -> bool:
    return any(
        _RUNS_VLLM.fullmatch(w) or _RUNS_SGLANG.fullmatch(w) for w in _program_words(process)
    )


def _program_words(process: Process) -> list[str]:
    """Return the words before the first long flag, such as `python -u -m sglang.launch_server`."""
    return list(takewhile(lambda word: not word.startswith("--"), process.argv))
