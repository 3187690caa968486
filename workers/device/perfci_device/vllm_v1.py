"""vLLM's worker from 0.11 on, with a timer for a device. The executor and all above it are stock.

Every rank is a process that gets the engine's messages. The rank that answers them holds the clock.
"""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

from vllm import distributed
from vllm.v1 import outputs
from vllm.v1.worker.worker_base import WorkerBase

from . import vllm_shapes as shapes
from .answers import Answer, Model
from .device import Batch, Device, StepModel


@dataclass
class _Request:
    answer: Answer
    prompt_tokens: int
    computed_tokens: int
    # How many of the likeliest tokens it wants with each; None for no logprobs at all.
    top_logprobs: int | None
    # They are returned once, with the first token.
    prompt_logprobs: Any
    most_drafts: int


class _PendingOutput(outputs.AsyncModelRunnerOutput):  # type: ignore[misc]
    """To wait here, and not in execute_model, leaves the engine free to schedule ahead."""

    def __init__(self, device: Device, output: Any) -> None:
        self._device, self._output = device, output

    def get_output(self) -> Any:
        self._device.wait()
        return self._output

    def get_kv_connector_output(self) -> Any:
        return self._output.kv_connector_output


class SimulatedWorker(WorkerBase):  # type: ignore[misc]
    def __getattr__(self, name: str) -> Any:
        """Any other call that the GPU's worker takes has nothing to do here."""
        if name not in shapes.gpu_worker_methods():
            raise AttributeError(name)
        return lambda *args, **kwargs: None

    def init_device(self) -> None:
        parallel = self.parallel_config
        stages = parallel.pipeline_parallel_size
        self._stage, place = divmod(self.rank, parallel.world_size // stages)
        self._device = Device(stages) if (self._stage, place) == (stages - 1, 0) else None
        if parallel.distributed_executor_backend != "uni":
            distributed.init_distributed_environment(
                parallel.world_size,
                self.rank,
                self.distributed_init_method,
                self.local_rank,
                "gloo",
            )
            distributed.ensure_model_parallel_initialized(parallel.world_size // stages, stages)
        self._most_drafts: int = getattr(self.speculative_config, "num_speculative_tokens", 0)
        self._requests: dict[str, _Request] = {}
        self._adapters: set[int] = set()
        # The requests that get a token from the step that was launched last.
        self._sampling: dict[str, _Request] = {}

    def load_model(self, **_: Any) -> None:
        tokenizer = shapes.tokenizer_of(self.model_config)
        self._model = Model(tokenizer, shapes.think_marks_of(self.vllm_config, tokenizer))

    def get_supported_tasks(self) -> tuple[str, ...]:
        return ("generate",)

    def get_supported_kv_cache_layouts(self) -> list[str]:
        return ["LBHNC"]

    def get_kv_cache_spec(self) -> dict[str, Any]:
        """One layer as large as all of a stage's, so that a size in bytes holds as many tokens."""
        model, parallel = self.model_config, self.parallel_config
        all_layers = getattr(model.hf_text_config, "num_hidden_layers", 1)
        layers = max(1, all_layers // parallel.pipeline_parallel_size)
        spec = shapes.cache_spec(
            block_size=self.cache_config.block_size,
            num_kv_heads=model.get_num_kv_heads(parallel) * layers,
            head_size=model.get_head_size(),
            dtype=model.dtype,
        )
        return {f"layers.{self._stage}.attention": spec}

    def get_kv_cache_layer_configs(self) -> dict[str, Any]:
        specs = self.get_kv_cache_spec()
        return {name: shapes.cache_layer_config(spec) for name, spec in specs.items()}

    def determine_available_memory(self) -> int:
        cache, (spec,) = self.cache_config, self.get_kv_cache_spec().values()
        tokens = StepModel.of_this_launch().cache_size_tokens(
            self.model_config.max_model_len, cache.gpu_memory_utilization
        )
        return int(cache.kv_cache_memory_bytes or tokens // spec.block_size * spec.page_size_bytes)

    def initialize_cache(self, *args: Any, **kwargs: Any) -> None:
        """Nothing is allocated."""

    def compile_or_warm_up_model(self) -> Any:
        return shapes.no_compilation_time()

    def update_max_model_len(self, max_model_len: int) -> None:
        self.model_config.max_model_len = max_model_len

    def add_lora(self, lora_request: Any) -> bool:
        self._adapters.add(lora_request.lora_int_id)
        return True

    def remove_lora(self, lora_id: int) -> bool:
        self._adapters.discard(lora_id)
        return True

    def pin_lora(self, lora_id: int) -> bool:
        return lora_id in self._adapters

    def list_loras(self) -> set[int]:
        return set(self._adapters)

    def execute_dummy_batch(self) -> None:
        """An idle data-parallel rank steps along with the others."""
        if self._device:
            self._device.launch()
            self._device.wait()

    def execute_model(self, scheduler_output: Any) -> Any:
        self._scheduled = scheduler_output
        batch = self._follow(scheduler_output) if self._device else Batch()
        if not scheduler_output.total_num_scheduled_tokens:
            return self._output([], [])
        queued_at_s = self._pass_down_the_pipeline()
        if self._device:
            self._device.launch(batch, queued_at_s)
        return None if shapes.SAMPLES_APART else self.sample_tokens(scheduler_output)

    def _pass_down_the_pipeline(self) -> float:
        """In place of hidden states, each stage tells the next when the first got the step."""
        queued_at_s = time.monotonic()
        stages = self.parallel_config.pipeline_parallel_size
        if self._stage > 0:
            queued_at_s = distributed.get_pp_group().recv_object(self._stage - 1)
        if self._stage < stages - 1:
            distributed.get_pp_group().send_object(queued_at_s, self._stage + 1)
        return queued_at_s

    def _follow(self, scheduled: Any) -> Batch:
        """Count each request's tokens as they will stand after this step."""
        requests, cached = self._requests, scheduled.scheduled_cached_reqs
        for request_id in scheduled.finished_req_ids:
            requests.pop(request_id, None)
        # A request gets a token once all that it holds is read: after a preemption, its answer too.
        held_tokens = {}
        for new in scheduled.scheduled_new_reqs:
            held = getattr(new, "prefill_token_ids", None) or new.prompt_token_ids
            held_tokens[new.req_id] = len(held)
            if new.req_id not in requests:
                requests[new.req_id] = self._new_request(new)
            requests[new.req_id].computed_tokens = new.num_computed_tokens
        answered = getattr(cached, "num_output_tokens", None)
        for index, request_id in enumerate(cached.req_ids):
            request = requests[request_id]
            request.computed_tokens = cached.num_computed_tokens[index]
            output_tokens = answered[index] if answered else request.answer.length
            held_tokens[request_id] = request.prompt_tokens + output_tokens
        self._sampling, context_tokens = {}, 0
        for request_id, tokens in scheduled.num_scheduled_tokens.items():
            request = requests[request_id]
            context_tokens += request.computed_tokens + tokens
            if request.computed_tokens + tokens >= held_tokens[request_id]:
                self._sampling[request_id] = request
        count = len(scheduled.num_scheduled_tokens)
        return Batch(count, scheduled.total_num_scheduled_tokens - count, context_tokens)

    def _new_request(self, new: Any) -> _Request:
        prompt, asked = new.prompt_token_ids, new.sampling_params
        form = asked.structured_outputs
        schema = form and ({} if form.json_object else form.json)
        answer = self._model.answer(
            prompt, asked.max_tokens, asked.ignore_eos, schema, form and form.structural_tag
        )
        top = getattr(asked, "num_logprobs", asked.logprobs)
        of_prompt = None
        if asked.prompt_logprobs is not None:
            of_prompt = shapes.prompt_logprobs_of(prompt, max(0, asked.prompt_logprobs))
        most_drafts = self._most_drafts if self._most_drafts and shapes.takes_drafts(asked) else 0
        return _Request(answer, len(prompt), 0, top, of_prompt, most_drafts)

    def sample_tokens(self, grammar_output: Any) -> Any:
        if self._device is None:
            return self._output([], [])
        batch = list(self._scheduled.num_scheduled_tokens)
        drafts = self._scheduled.scheduled_spec_decode_tokens
        masks = shapes.masks_by_request(grammar_output, drafts, self._most_drafts)
        sampled, tops, of_prompts = {}, [], {}
        for request_id, request in self._sampling.items():
            if drafts or masks:
                tokens = request.answer.verify(drafts.get(request_id, ()), masks.get(request_id))
            else:
                tokens = [request.answer.next_token()]
            sampled[request_id] = tokens
            if request.top_logprobs is not None:
                tops.append(request.top_logprobs)
            if request.prompt_logprobs is not None:
                of_prompts[request_id], request.prompt_logprobs = request.prompt_logprobs, None
        by_request = [sampled.get(each, []) for each in batch]
        output = self._output(batch, by_request)
        output.prompt_logprobs_dict = of_prompts
        if tops:
            output.logprobs = shapes.logprobs_of(by_request, max(0, *tops))
        pending = _PendingOutput(self._device, output)
        return pending if self.scheduler_config.async_scheduling else pending.get_output()

    def take_draft_token_ids(self) -> Any:
        if not self._most_drafts:
            return None
        drafts = [each.answer.drafts(each.most_drafts) for each in self._sampling.values()]
        return outputs.DraftTokenIds(list(self._sampling), drafts)

    def _output(self, batch: list[str], tokens: list[list[int]]) -> Any:
        return shapes.build(
            outputs.ModelRunnerOutput,
            req_ids=batch,
            req_id_to_index=dict(zip(batch, range(len(batch)))),
            sampled_token_ids=shapes.as_sampled(tokens),
            prompt_logprobs_dict={},
            pooler_output=[],
            kv_connector_output=_transfers(self._scheduled.kv_connector_metadata),
        )


def _transfers(asked: Any) -> Any:
    """Between a prefill and a decode instance, the cache moves at once and with no bytes."""
    if asked is None:
        return None
    # A request with no blocks to fetch only tells the other side to free its own.
    received = {
        name
        for name, meta in asked.reqs_to_recv.items()
        if any(map(_is_a_block, meta.local_block_ids))
    }
    return outputs.KVConnectorOutput(set(asked.reqs_to_send) or None, received or None)


def _is_a_block(item: Any) -> bool:
    """Newer releases list blocks by group, and a group may be empty."""
    return isinstance(item, int) or bool(item)
