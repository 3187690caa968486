"""SGLang's out-of-tree platform. Its CPU platform would need that build's kernels."""

from __future__ import annotations

from typing import Any

import torch
from sglang.srt.platforms.interface import PlatformEnum, SRTPlatform

from .device import StepModel, refuse_flags

_USUAL_MEMORY_GIB = 80
_HEAD_SIZES = ("head_num", "head_dim", "v_head_dim", "kv_lora_rank", "qk_rope_head_dim")


class NoModel(torch.nn.Module):  # type: ignore[misc]
    def forward(self, pp_proxy_tensors: Any = None) -> None:
        """SGLang reads this signature to see whether a model can be split into stages."""


class SimulatedPlatform(SRTPlatform):  # type: ignore[misc]
    _enum = PlatformEnum.OOT
    device_name = device_type = "cpu"

    def get_device(self, device_id: int = 0) -> str:
        return "cpu"

    def set_device(self, device: Any) -> None:
        """Each process has one."""

    def get_device_name(self, device_id: int = 0) -> str:
        return "simulated device"

    def get_device_capability(self, device_id: int = 0) -> None:
        return None

    def get_device_total_memory(self, device_id: int = 0) -> int:
        """SGLang's default limits on a batch follow this."""
        return int((StepModel.of_this_launch().memory_gib or _USUAL_MEMORY_GIB) * 2**30)

    def get_current_memory_usage(self, device: Any = None) -> float:
        return 0.0

    def get_default_attention_backend(self) -> str:
        return "torch_native"

    def get_kv_pool_cls(self, *, kind: str) -> type:
        from sglang.srt.mem_cache import memory_pool

        real = getattr(memory_pool, f"{kind.upper()}TokenToKVPool")

        class SmallPool(real):  # type: ignore[misc,valid-type]
            """It holds one number for each token and layer."""

            def __init__(self, *args: Any, **kwargs: Any) -> None:
                super().__init__(
                    *args, **kwargs | {name: 1 for name in _HEAD_SIZES if name in kwargs}
                )

        return SmallPool

    def get_paged_allocator_cls(self) -> None:
        return None

    def apply_server_args_defaults(self, server_args: Any) -> None:
        refuse_flags(
            {
                "--speculative-algorithm on SGLang": server_args.speculative_algorithm,
                "--enable-lora on SGLang": server_args.enable_lora or server_args.lora_paths,
                "--enable-hierarchical-cache": server_args.enable_hierarchical_cache,
                "--disaggregation-mode": server_args.disaggregation_mode in ("prefill", "decode"),
                "--is-embedding": server_args.is_embedding,
                "--skip-tokenizer-init": server_args.skip_tokenizer_init,
                "--nnodes": server_args.nnodes > 1,
            }
        )
        # A GPU host has a core for an idle scheduler to spin on.
        server_args.sleep_on_idle = True
