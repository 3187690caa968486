"""What is changed in vLLM's modules as they are imported. Nothing here imports vLLM itself."""

from __future__ import annotations

import time
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

from .device import refuse_flags

_POLL_S = 0.0003
# A notice that is sent before its reader has subscribed is lost.
_RECHECK_MS = 200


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
        wait = queues.SpinCondition.wait
        queues.SpinCondition.wait = lambda self, timeout_ms=None: wait(self, _RECHECK_MS)
        queues.SpinCondition.__init__ = _keeping_notices(queues.SpinCondition.__init__, queues.zmq)


def _keeping_notices(make: Callable[..., None], zmq: Any) -> Callable[..., None]:
    """vLLM's writer drops a notice while one is on its way, which only a spinning reader bears."""
    set_option = zmq.Socket.setsockopt

    def set_all_but_the_limit(socket: Any, option: int, value: Any) -> None:
        if option != zmq.SNDHWM:
            set_option(socket, option, value)

    def make_with_room(*args: Any, **kwargs: Any) -> None:
        zmq.Socket.setsockopt = set_all_but_the_limit
        try:
            make(*args, **kwargs)
        finally:
            zmq.Socket.setsockopt = set_option

    return make_with_room


def _inspect_models_in_process(module: ModuleType) -> None:
    """vLLM imports itself again in a child, only to keep CUDA uninitialised. There is no CUDA."""
    vars(module)["_run_in_subprocess"] = lambda function: function()


def _fork_the_ranks(module: ModuleType) -> None:
    """Once torch has looked for CUDA, even in vain, vLLM would import itself again in each rank."""
    vars(module)["cuda_is_in_bad_fork"] = lambda: False


def _hide_real_gpus(module: ModuleType) -> None:
    """A host's own GPUs must neither be used nor change what the engine does."""
    vars(module)["nvmlDeviceGetCount"] = lambda: 0


AFTER_IMPORT = {
    "vllm.config": _assume_a_gpu_host,
    "vllm.config.model": _split_any_model,
    "vllm.worker.worker": _replace_the_gpu_worker,
    "vllm.model_executor.models.registry": _inspect_models_in_process,
    "vllm.distributed.device_communicators.shm_broadcast": _wait_without_spinning,
    "vllm.utils.system_utils": _fork_the_ranks,
    "vllm.third_party.pynvml": _hide_real_gpus,
    "pynvml": _hide_real_gpus,
}
