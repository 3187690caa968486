"""Current vLLM's worker, with a timer for a device. The executor and all above it are stock."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.kv_cache_interface import AttentionSpec
from vllm.v1.outputs import (
    EMPTY_MODEL_RUNNER_OUTPUT,
    AsyncModelRunnerOutput,
    LogprobsLists,
    ModelRunnerOutput,
)
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

from .device import Device
from .model import SENTENCE, cache_tokens

_BITS_PER_MASK_WORD = 32


@dataclass
class _Request:
    # The prompt, and after a preemption the tokens made before it: all are read before sampling.
    prefill_tokens: int
    computed_tokens: int
    # How many of the likeliest tokens it wants with each; None for no logprobs at all.
    top_logprobs: int | None


class _PendingOutput(AsyncModelRunnerOutput):  # type: ignore[misc]
    """To wait here, and not in execute_model, leaves the engine free to schedule ahead."""

    def __init__(self, device: Device, output: Any) -> None:
        self._device, self._output = device, output

    def get_output(self) -> Any:
        self._device.wait()
        return self._output

    def get_kv_connector_output(self) -> None:
        return None


class SimulatedWorker(WorkerBase):  # type: ignore[misc]
    def init_device(self) -> None:
        self._device = Device()
        self._requests: dict[str, _Request] = {}
        self._batch: list[str] = []

    def load_model(self, *, load_dummy_weights: bool = False) -> None:
        tokenizer = cached_tokenizer_from_config(self.model_config)
        self._sentence: list[int] = tokenizer.encode(SENTENCE, add_special_tokens=False)

    def get_supported_tasks(self) -> tuple[str, ...]:
        return ("generate",)

    def get_supported_kv_cache_layouts(self) -> list[str]:
        return ["LBHNC"]

    def get_kv_cache_layer_configs(self) -> dict[str, Any]:
        """With no layer, the block manager would not run."""
        return {"layers.0.attention": FullAttentionManager.layer_config(self._cache_spec())}

    def _cache_spec(self) -> Any:
        """One layer as large as all the model's, so that a size in bytes holds as many tokens."""
        model, parallel = self.model_config, self.parallel_config
        return AttentionSpec(
            block_size=self.cache_config.block_size,
            num_kv_heads=model.get_num_kv_heads(parallel) * model.get_num_layers(parallel),
            head_size=model.get_head_size(),
            dtype=model.dtype,
        )

    def determine_available_memory(self) -> int:
        cache = self.cache_config
        tokens = cache_tokens(self.model_config.max_model_len, cache.gpu_memory_utilization)
        usual_bytes = tokens // cache.block_size * self._cache_spec().page_size_bytes
        return int(cache.kv_cache_memory_bytes or usual_bytes)

    def initialize_from_config(self, kv_cache_config: Any) -> None:
        """Nothing is allocated."""

    def compile_or_warm_up_model(self) -> Any:
        return CompilationTimes(language_model=0, encoder=0)

    def update_max_model_len(self, max_model_len: int) -> None:
        self.model_config.max_model_len = max_model_len

    def reset_encoder_cache(self) -> None:
        """There is no encoder."""

    def take_draft_token_ids(self) -> None:
        return None

    def execute_model(self, scheduler_output: Any) -> Any:
        self._follow(scheduler_output)
        if not scheduler_output.total_num_scheduled_tokens:
            return EMPTY_MODEL_RUNNER_OUTPUT
        self._device.launch()
        self._batch = list(scheduler_output.num_scheduled_tokens)
        return None

    def _follow(self, scheduled: Any) -> None:
        """Count each request's tokens as they will stand after this step."""
        for request_id in scheduled.finished_req_ids:
            self._requests.pop(request_id, None)
        for new in scheduled.scheduled_new_reqs:
            self._requests[new.req_id] = _Request(
                len(new.prefill_token_ids),
                new.num_computed_tokens,
                new.sampling_params.num_logprobs,
            )
        cached = scheduled.scheduled_cached_reqs
        for index, request_id in enumerate(cached.req_ids):
            self._requests[request_id].computed_tokens = cached.num_computed_tokens[index]
        for request_id, tokens in scheduled.num_scheduled_tokens.items():
            self._requests[request_id].computed_tokens += tokens

    def sample_tokens(self, grammar_output: Any) -> Any:
        masks = {}
        if grammar_output is not None:
            for row, request_id in enumerate(grammar_output.structured_output_request_ids):
                masks[request_id] = grammar_output.grammar_bitmask[row]
        tokens = [self._sample(self._requests[each], masks.get(each)) for each in self._batch]
        output = ModelRunnerOutput(req_ids=self._batch, sampled_token_ids=tokens)
        wanted = [self._requests[each].top_logprobs for each in self._batch]
        if any(count is not None for count in wanted):
            output.logprobs = _logprobs(tokens, top=max(count or 0 for count in wanted))
        return _PendingOutput(self._device, output)

    def _sample(self, request: _Request, grammar_mask: Any) -> list[int]:
        """The sentence's next token; nothing while the prompt is only partly read."""
        position = request.computed_tokens - request.prefill_tokens
        if position < 0:
            return []
        if grammar_mask is not None:
            return [_first_allowed_token(grammar_mask)]
        return [self._sentence[position % len(self._sentence)]]


def _logprobs(tokens: list[list[int]], top: int) -> Any:
    """Each row: the sampled token, then the `top` likeliest, of which it is the first."""
    token_ids = np.tile(np.arange(top + 1), (len(tokens), 1))
    token_ids[:, :2] = [sampled or [0] for sampled in tokens]
    logprobs = np.tile(np.minimum(0.0, 1 - np.arange(top + 1)), (len(tokens), 1))
    return LogprobsLists(token_ids, logprobs, np.ones(len(tokens), dtype=int))


def _first_allowed_token(mask: Any) -> int:
    index = int(mask.nonzero()[0][0])
    word = int(mask[index])
    lowest_bit = (word & -word).bit_length() - 1
    return index * _BITS_PER_MASK_WORD + lowest_bit
