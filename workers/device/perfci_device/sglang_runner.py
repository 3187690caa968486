"""The methods of SGLang's model runner that touch the device, redone with a timer.

The tokenizer manager, the scheduler, the radix cache, the pools, the worker, its preparing of each
batch and the detokenizer stay as they are.
"""

from __future__ import annotations

import time
from importlib import import_module
from typing import Any
from weakref import WeakKeyDictionary

import torch
from sglang.srt.layers.logits_processor import LogitsProcessorOutput
from sglang.srt.mem_cache.kv_cache_configurator import KVCacheConfigurator
from sglang.srt.model_executor import model_runner
from sglang.srt.model_executor.forward_batch_info import PPProxyTensors
from sglang.srt.parser.reasoning_parser import ReasoningParser

from .answers import Answer, Mask, Model
from .device import Batch, Device, StepModel

_AMPLE_BYTES = 2**46


class _Stream:
    """The steps of this process, and events that end with them as CUDA's do."""

    launched = ended = 0
    device: Device

    def launch(self, batch: Batch, stages: int, queued_at_s: float | None) -> None:
        if not self.launched:
            self.device = Device(stages)
        self.device.launch(batch, queued_at_s)
        self.launched += 1

    def wait_for(self, step: int) -> None:
        while self.ended < step:
            self.device.wait()
            self.ended += 1


_STREAM = _Stream()


class _Event:
    _step = 0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def record(self, stream: Any = None) -> None:
        self._step = _STREAM.launched

    def query(self) -> bool:
        return _STREAM.ended >= self._step

    def synchronize(self) -> None:
        _STREAM.wait_for(self._step)

    def wait(self, stream: Any = None) -> None:
        """Steps already run in order."""


def install(worker_class: Any) -> None:
    torch.cpu.Event = _Event
    torch.set_num_threads(1)
    runner = model_runner.ModelRunner
    runner.forward, runner.sample = _forward, _sample
    runner.init_attention_backends = runner.init_cuda_graphs = _attach_nothing
    _size_the_cache()
    forward_batch_generation = worker_class.forward_batch_generation

    def forward_with_requests(worker: Any, batch: Any, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(worker.model_runner, "answers"):
            worker.model_runner.answers = _Answers(worker)
            worker.model_runner.stages = worker.pp_group
        worker.model_runner.requests = list(batch.reqs)
        result = forward_batch_generation(worker, batch, *args, **kwargs)
        # With no overlap, reading the tokens would block. The overlap scheduler sets its own event.
        result.copy_done = _Event()
        result.copy_done.record()
        return result

    worker_class.forward_batch_generation = forward_with_requests


def _attach_nothing(runner: Any, *args: Any, **kwargs: Any) -> None:
    runner.prefill_attention_backend_str = runner.decode_attention_backend_str = "torch_native"
    runner.attn_backend = runner.eager_runner = None
    runner.decode_cuda_graph_runner = runner.prefill_cuda_graph_runner = None


def _size_the_cache() -> None:
    constrain = KVCacheConfigurator._apply_token_constraints

    def constrain_to_the_device(configurator: Any, _: int) -> Any:
        context_tokens = configurator.model_config.context_len
        tokens = StepModel.of_this_launch().cache_size_tokens(context_tokens, None)
        return constrain(configurator, tokens)

    KVCacheConfigurator._profile_available_bytes = lambda *_: _AMPLE_BYTES
    KVCacheConfigurator._apply_token_constraints = constrain_to_the_device


class _Answers:
    def __init__(self, worker: Any) -> None:
        marks = None
        if name := worker.server_args.reasoning_parser:
            detector = ReasoningParser(model_type=name).detector
            marks = detector.think_start_token, detector.think_end_token
        self._model = Model(worker.tokenizer, marks)
        self._by_request: WeakKeyDictionary[Any, Answer] = WeakKeyDictionary()

    def token_after(self, request: Any, computed_tokens: int, mask: Mask | None) -> int:
        """The scheduler drops the token of a prompt that is only partly read."""
        position = computed_tokens - len(request.origin_input_ids)
        if position < 0:
            return 0
        answer = self._by_request.get(request)
        if answer is None:
            asked = request.sampling_params
            answer = self._by_request[request] = self._model.answer(
                request.origin_input_ids,
                asked.max_new_tokens,
                asked.ignore_eos,
                asked.json_schema,
                asked.structural_tag,
            )
        answer.length = position
        return answer.next_token(mask)


def _forward(runner: Any, forward_batch: Any, pp_proxy_tensors: Any = None, **_: Any) -> Any:
    """In place of hidden states, each stage tells the next when the first got the step."""
    queued_at_s = (
        float(pp_proxy_tensors["hidden_states"][0]) if not runner.stages.is_first_rank else None
    )
    if runner.stages.is_last_rank:
        requests = len(runner.requests)
        prompt_tokens = len(forward_batch.input_ids) - requests
        batch = Batch(requests, prompt_tokens, int(forward_batch.seq_lens.sum()))
        _STREAM.launch(batch, runner.stages.world_size, queued_at_s)
        if runner.stages.world_size > 1:
            # A GPU would send the tokens to the first stage only once it had them.
            _STREAM.wait_for(_STREAM.launched)
        output = LogitsProcessorOutput(next_token_logits=None)
    else:
        told = torch.tensor([queued_at_s or time.monotonic()], dtype=torch.float64)
        output = PPProxyTensors({"hidden_states": told})
    return model_runner.ModelRunnerOutput(logits_output=output, can_run_graph=False)


def _sample(runner: Any, logits_output: Any, forward_batch: Any, **_: Any) -> Any:
    masks = _grammar_masks(forward_batch.sampling_info)
    tokens = torch.tensor(
        [
            runner.answers.token_after(request, length, masks.get(row))
            for row, (request, length) in enumerate(
                zip(runner.requests, forward_batch.seq_lens.tolist())
            )
        ],
        dtype=torch.int64,
    )
    if forward_batch.return_logprob:
        ranks = [torch.arange(top) for top in forward_batch.top_logprobs_nums]
        logits_output.next_token_logprobs = torch.zeros(len(tokens))
        logits_output.next_token_top_logprobs_val = [-1.0 * each for each in ranks]
        logits_output.next_token_top_logprobs_idx = [a ^ b for a, b in zip(tokens, ranks)]
    return tokens


def _grammar_masks(sampling: Any) -> dict[int, Mask]:
    """SGLang's own code fills them, by row of the batch."""
    if not sampling.grammars:
        return {}
    if hasattr(sampling, "update_regex_vocab_mask"):
        sampling.update_regex_vocab_mask()
        filled = sampling.grammar_mask
    else:
        build = import_module("sglang.srt.sampling.grammar_mask").build_grammar_mask
        filled = build(sampling.grammars, vocab_size=sampling.vocab_size, device="cpu")
    rows = filled.vocab_mask.numpy()
    return {row: rows[row] for row, grammar in enumerate(sampling.grammars) if grammar}
