"""Current vLLM's out-of-tree platform. Its CPU platform would turn asynchronous scheduling off."""

from __future__ import annotations

from typing import Any

from vllm.platforms.interface import Platform, PlatformEnum

from .model import refuse_unless_simulated


class SimulatedPlatform(Platform):  # type: ignore[misc]
    _enum = PlatformEnum.OOT
    device_name = "simulated"
    device_type = "cpu"
    dist_backend = "gloo"

    @classmethod
    def import_kernels(cls) -> None:
        """No kernel runs."""

    @classmethod
    def get_device_name(cls, device_id: int = 0) -> str:
        return "simulated device"

    @classmethod
    def is_pin_memory_available(cls) -> bool:
        return False

    @classmethod
    def check_and_update_config(cls, vllm_config: Any) -> None:
        refuse_unless_simulated(
            {
                "speculative decoding": vllm_config.speculative_config is not None,
                "KV transfer": vllm_config.kv_transfer_config is not None,
            }
        )
        vllm_config.parallel_config.worker_cls = f"{__package__}.vllm_v1.SimulatedWorker"
