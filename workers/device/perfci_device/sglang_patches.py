"""What is changed in SGLang's modules as they are imported. Nothing here imports SGLang itself."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType
from typing import Any


def _replace_the_model_runner(module: ModuleType) -> None:
    import_module(".sglang_runner", __package__).install(module.TpModelWorker)


def _no_model() -> Any:
    return import_module(".sglang_platform", __package__).NoModel


def _find_no_model(module: ModuleType) -> None:
    """SGLang would import every model that it knows, and their kernels."""
    vars(module)["get_model_architecture"] = lambda config: (
        _no_model(),
        config.hf_config.architectures[0],
    )


def _load_no_model(module: ModuleType) -> None:
    module.DummyModelLoader.load_model = lambda self, **_: _no_model()()
    vars(module)["get_model_loader"] = lambda load_config, *_, **__: module.DummyModelLoader(
        load_config
    )


def _bind_no_threads(module: ModuleType) -> None:
    """On a CPU, SGLang would want a NUMA node for each rank."""
    vars(module)["_bind_threads_if_cpu"] = vars(module)["_init_cpu_threads_env"] = lambda **_: None


def _fork_the_processes(module: ModuleType) -> None:
    """SGLang imports itself again in each process, only for CUDA's sake."""
    choose = module.mp.set_start_method
    module.mp.set_start_method = lambda method, force=False: choose("fork", force)


AFTER_IMPORT = {
    "sglang.srt.managers.tp_worker": _replace_the_model_runner,
    "sglang.srt.model_loader.utils": _find_no_model,
    "sglang.srt.model_loader.loader": _load_no_model,
    "sglang.srt.distributed.bootstrap": _bind_no_threads,
    "sglang.srt.entrypoints.engine": _fork_the_processes,
}
