"""Put the device under whichever vLLM a process imports, or refuse one that it cannot drive.

Every process loads this, so it imports nothing heavy, and acts only once others import vLLM.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any

from .device import refuse_flags

_POLL_S = 0.0003


def vllm_platform() -> str:
    """The entry point by which current vLLM finds the device."""
    return f"{__package__}.vllm_platform.SimulatedPlatform"


def watch_imports() -> None:
    sys.meta_path.insert(0, _PatchingFinder())


def _refuse_unless_drivable(vllm: ModuleType) -> None:
    """By the hooks that its source has, since forks get their version wrong."""
    from importlib import metadata
    from pathlib import Path

    root = Path(vllm.__path__[0])

    def has(file: str, text: str) -> bool:
        return (root / file).is_file() and text.encode() in (root / file).read_bytes()

    if has("v1/outputs.py", "class AsyncModelRunnerOutput") and has(
        "sampling_params.py", "class StructuredOutputsParams"
    ):
        return
    if has("sequence.py", "async_callback") and not (root / "v1").exists():
        return
    installed = next(iter(metadata.distributions(name="vllm")), None)
    name = f"vLLM {installed.version}" if installed else f"the vLLM in {root}"
    sys.exit(
        f"DeviceError: the simulated device cannot drive {name}, only 0.6.3, and 0.11 or later. "
        'Install one of those, or remove "device" from the scenario.'
    )


def _replace_the_gpu_worker(module: ModuleType) -> None:
    import_module(".vllm_v0", __package__).install(module.Worker)


def _assume_a_gpu_host(config: ModuleType) -> None:
    """0.6.3 finds no device by itself. Old releases refuse a small host for unused swap space."""
    is_current = hasattr(config, "VllmConfig")
    if not is_current:
        choose = config.DeviceConfig.__init__
        config.DeviceConfig.__init__ = lambda self, device="cuda": choose(self, "cuda")
        config.ParallelConfig._verify_args = _refuse_ranks(config.ParallelConfig._verify_args)
    if hasattr(config.CacheConfig, "verify_with_parallel_config"):
        config.CacheConfig.verify_with_parallel_config = lambda self, parallel_config: None


def _split_any_model(config: ModuleType) -> None:
    """A small model stands in for a large one here, whether or not the ranks divide its heads."""
    verify = config.ModelConfig.verify_with_parallel_config

    def verify_all_but_the_heads(model: Any, parallel: Any) -> None:
        try:
            verify(model, parallel)
        except ValueError as error:
            if "attention heads" not in str(error):
                raise

    config.ModelConfig.verify_with_parallel_config = verify_all_but_the_heads


def _refuse_ranks(verify: Callable[[Any], None]) -> Callable[[Any], None]:
    def verify_one_rank(parallel: Any) -> None:
        refuse_flags(
            {
                "--tensor-parallel-size on vLLM 0.6": parallel.tensor_parallel_size > 1,
                "--pipeline-parallel-size on vLLM 0.6": parallel.pipeline_parallel_size > 1,
            }
        )
        verify(parallel)

    return verify_one_rank


def _wait_without_spinning(queues: ModuleType) -> None:
    """A GPU host has a core for each rank to spin on. Here the ranks would starve the engine."""
    vars(queues)["sched_yield"] = lambda: time.sleep(_POLL_S)
    if hasattr(queues, "SpinCondition"):
        # Its readers then block until they are told of a message.
        queues.SpinCondition.busy_loop_s = property(lambda self: -1, lambda self, value: None)


def _inspect_models_in_process(module: ModuleType) -> None:
    """vLLM imports itself again in a child, only to keep CUDA uninitialised. There is no CUDA."""
    vars(module)["_run_in_subprocess"] = lambda function: function()


def _fork_the_ranks(module: ModuleType) -> None:
    """Once torch has looked for CUDA, even in vain, vLLM would import itself again in each rank."""
    vars(module)["cuda_is_in_bad_fork"] = lambda: False


def _hide_real_gpus(module: ModuleType) -> None:
    """A host's own GPUs must neither be used nor change what the engine does."""
    vars(module)["nvmlDeviceGetCount"] = lambda: 0


_Patch = Callable[[ModuleType], None]
_BEFORE_IMPORT: dict[str, _Patch] = {"vllm": _refuse_unless_drivable}
_AFTER_IMPORT: dict[str, _Patch] = {
    "vllm.config": _assume_a_gpu_host,
    "vllm.config.model": _split_any_model,
    "vllm.worker.worker": _replace_the_gpu_worker,
    "vllm.model_executor.models.registry": _inspect_models_in_process,
    "vllm.distributed.device_communicators.shm_broadcast": _wait_without_spinning,
    "vllm.utils.system_utils": _fork_the_ranks,
    "pynvml": _hide_real_gpus,
    "vllm.third_party.pynvml": _hide_real_gpus,
}


class _PatchingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        if self.name in _BEFORE_IMPORT:
            _BEFORE_IMPORT[self.name](module)
        super().exec_module(module)
        if self.name in _AFTER_IMPORT:
            _AFTER_IMPORT[self.name](module)


class _PatchingFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _BEFORE_IMPORT and name not in _AFTER_IMPORT:
            return None
        # Not PathFinder alone: an editable install brings a finder of its own.
        others = [each for each in sys.meta_path if each is not self]
        specs = (finder.find_spec(name, path, target) for finder in others)
        spec = next(filter(None, specs), None)
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _PatchingLoader(name, spec.origin)
        return spec
