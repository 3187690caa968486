"""What stands in for the model, under every engine: its answer, and the size of its cache."""

from __future__ import annotations

SENTENCE = " the river runs past a small town where people walk along its banks and"
_CACHE_TOKENS = 2**18
_USUAL_UTILIZATION = 0.9


def cache_tokens(max_model_len: int, memory_utilization: float | None) -> int:
    """Room for a long request and many short ones, less with a lower --gpu-memory-utilization."""
    return int(max(_CACHE_TOKENS, 4 * max_model_len) * (memory_utilization or _USUAL_UTILIZATION))


def refuse_unless_simulated(features: dict[str, bool]) -> None:
    """`features` says which of those that the device lacks are turned on."""
    for feature, is_on in features.items():
        if is_on:
            raise ValueError(
                f"the simulated device has no {feature}. Remove its flag from this scenario."
            )
