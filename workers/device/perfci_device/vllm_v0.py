"""The methods of vLLM 0.6.3's GPU worker that touch the device, redone with a timer.

Everything above the worker stays as it is: the server, the scheduler, the block manager and output
processing.
"""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import torch
from vllm.model_executor.layers.sampler import SamplerOutput
from vllm.sequence import CompletionSequenceGroupOutput, Logprob, SequenceOutput
from vllm.transformers_utils.tokenizer import get_tokenizer

from .answers import Model
from .device import Batch, Device, StepModel, refuse_flags


def install(worker_class: type) -> None:
    for method in (
        init_device,
        load_model,
        determine_num_available_blocks,
        initialize_cache,
        execute_model,
    ):
        setattr(worker_class, method.__name__, method)
    # With the SPMD worker, which loses asynchronous output processing, steps come this way.
    worker_class._execute_model_spmd = _refuse_spmd  # type: ignore[attr-defined]


def init_device(worker: Any) -> None:
    scheduler = worker.scheduler_config
    refuse_flags(
        {
            "--enable-lora on vLLM 0.6": worker.lora_config,
            "--num-scheduler-steps": scheduler.is_multi_step,
            "--speculative-model on vLLM 0.6": scheduler.num_lookahead_slots > 0,
        }
    )
    worker.device = torch.device("cpu")
    worker.simulated_device = Device()
    # Llumnix's subclass of the worker makes these calls itself, even with migration off.
    torch.cuda.set_device = lambda device: None
    torch.cuda.Stream = SimpleNamespace
    empty = torch.empty
    torch.empty = lambda *args, pin_memory=False, **kwargs: empty(*args, **kwargs)


def load_model(worker: Any) -> None:
    config = worker.model_config
    tokenizer = get_tokenizer(
        config.tokenizer,
        tokenizer_mode=config.tokenizer_mode,
        trust_remote_code=config.trust_remote_code,
        revision=config.tokenizer_revision,
    )
    worker.sentence_token_ids = Model(tokenizer).sentence


def determine_num_available_blocks(worker: Any) -> tuple[int, int]:
    cache = worker.cache_config
    tokens = StepModel.of_this_launch().cache_size_tokens(
        worker.model_config.max_model_len, cache.gpu_memory_utilization
    )
    return tokens // cache.block_size, 0


def initialize_cache(worker: Any, num_gpu_blocks: int, num_cpu_blocks: int) -> None:
    worker.cache_config.num_gpu_blocks = num_gpu_blocks
    worker.cache_config.num_cpu_blocks = num_cpu_blocks
    # Llumnix sizes a migration buffer from the cache's shape: with no layers, it is empty.
    cache = SimpleNamespace(
        num_gpu_blocks=num_gpu_blocks,
        num_attention_layers=0,
        block_size=worker.cache_config.block_size,
        num_kv_heads=1,
        head_size=1,
        dtype=torch.float16,
    )
    worker.cache_engine = [cache]
    worker.gpu_cache = [[]]


def execute_model(worker: Any, execute_model_req: Any = None) -> list[Any] | None:
    if execute_model_req is None:
        return None
    groups = execute_model_req.seq_group_metadata_list
    if not groups:
        return []
    worker.simulated_device.launch(_batch_of(groups, worker.cache_config.block_size))
    # The model runner does the same between launching the forward pass and sampling, so the time
    # that the previous step's outputs take is hidden inside this step.
    if execute_model_req.async_callback:
        execute_model_req.async_callback()
    outputs = [_sample(group, worker.sentence_token_ids) for group in groups]
    worker.simulated_device.wait()
    return [SamplerOutput(outputs=outputs)]


def _batch_of(groups: list[Any], block_size: int) -> Batch:
    sequences = prompt_tokens = context_tokens = 0
    for group in groups:
        cached_tokens = len(group.computed_block_nums or ()) * block_size
        for sequence in group.seq_data.values():
            computed_tokens = sequence.get_num_computed_tokens()
            end = computed_tokens + group.token_chunk_size
            sequences += 1
            prompt_tokens += max(0, end - max(computed_tokens, cached_tokens) - 1)
            context_tokens += end
    return Batch(sequences, prompt_tokens, context_tokens)


def _sample(group: Any, token_ids: list[int]) -> Any:
    """The sentence's next token for each sequence; nothing while a prompt is only partly read."""
    samples = []
    if group.do_sample:
        for sequence_id, sequence in group.seq_data.items():
            token_id = token_ids[sequence.get_output_len() % len(token_ids)]
            samples.append(SequenceOutput(sequence_id, token_id, {token_id: Logprob(0.0)}))
    return CompletionSequenceGroupOutput(samples, prompt_logprobs=None)


def _refuse_spmd(worker: Any, *args: Any) -> None:
    refuse_flags({"VLLM_USE_RAY_SPMD_WORKER": True})
