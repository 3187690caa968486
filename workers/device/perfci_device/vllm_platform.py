"""vLLM's out-of-tree platform. Its CPU platform would turn asynchronous scheduling off."""

from __future__ import annotations

from typing import Any

from vllm.platforms.interface import Platform, PlatformEnum

from .device import StepModel, refuse_flags

_WORKER = f"{__package__}.vllm_v1.SimulatedWorker"


class SimulatedPlatform(Platform):  # type: ignore[misc]
    _enum = PlatformEnum.OOT
    # torch is asked for a device of this name.
    device_name = "cpu"
    device_type = "cpu"
    dist_backend = "gloo"

    @classmethod
    def import_kernels(cls) -> None:
        """No kernel runs."""

    @classmethod
    def set_device(cls, device: Any) -> None:
        """Each process has one."""

    @classmethod
    def get_device_name(cls, device_id: int = 0) -> str:
        return "simulated device"

    @classmethod
    def get_device_total_memory(cls, device_id: int = 0) -> int:
        """vLLM's default limits on a batch follow this."""
        return int((StepModel.of_this_launch().memory_gib or 0) * 2**30)

    @classmethod
    def is_pin_memory_available(cls) -> bool:
        return False

    def is_sleep_mode_available(self) -> bool:
        return True

    @classmethod
    def check_and_update_config(cls, vllm_config: Any) -> None:
        model, parallel = vllm_config.model_config, vllm_config.parallel_config
        connector = getattr(vllm_config.kv_transfer_config, "kv_connector", None)
        refuse_flags(
            {
                "--runner pooling": model and model.runner_type == "pooling",
                "--skip-tokenizer-init": model and model.skip_tokenizer_init,
                "--worker-cls": parallel.worker_cls not in ("auto", _WORKER),
                "--nnodes": getattr(parallel, "nnodes", 1) > 1,
                "--distributed-executor-backend ray": parallel.distributed_executor_backend
                == "ray",
                "--data-parallel-backend ray": parallel.data_parallel_backend == "ray",
                "--kv-offloading-size": getattr(vllm_config.cache_config, "kv_offloading_size", 0),
                f"--kv-transfer-config with {connector}": connector not in (None, "NixlConnector"),
                "--ec-transfer-config": getattr(vllm_config, "ec_transfer_config", None),
            }
        )
        parallel.worker_cls = _WORKER
        # Older releases leave this to the platform.
        vllm_config.cache_config.block_size = vllm_config.cache_config.block_size or 16
