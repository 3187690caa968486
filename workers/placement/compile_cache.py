"""Where an arm's engine keeps what it compiles."""

from pathlib import Path

_FOLDERS = {
    "VLLM_CACHE_ROOT": "vllm",
    "TRITON_CACHE_DIR": "triton",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "FLASHINFER_WORKSPACE_BASE": "flashinfer",
}
# Written by any launch: PyTorch's empty folder, and what vLLM finds out about models and GPUs.
_NOT_COMPILED = ("inductor", "vllm/modelinfos", "vllm/modelinfos/*", "vllm/gpu_p2p_access_*")


def cache_variables(cache: Path) -> dict[str, str]:
    return {variable: str(cache / folder) for variable, folder in _FOLDERS.items()}


def holds_compiled_code(cache: Path) -> bool:
    leaves = (path for path in cache.rglob("*") if not (path.is_dir() and any(path.iterdir())))
    return any(not any(map(leaf.match, _NOT_COMPILED)) for leaf in leaves)
