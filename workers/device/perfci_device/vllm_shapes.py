"""What differs between vLLM's releases from 0.11 on, found by looking and never by version."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import vllm
from vllm.v1 import kv_cache_interface, outputs
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.worker import worker_base

from .answers import THINK_MARKS, Mask

# At first, one call ran a step and sampled from it.
SAMPLES_APART = "grammar_bitmask" not in SchedulerOutput.__dataclass_fields__
_LOGPROBS_ARE_ARRAYS = "ndarray" in str(outputs.LogprobsLists.__annotations__["logprobs"])
_TOKENS_ARE_ARRAYS = "ndarray" in str(
    outputs.ModelRunnerOutput.__annotations__["sampled_token_ids"]
)


def build(kind: Any, **known: Any) -> Any:
    """Make one of vLLM's records from those of the values that this release has a field for."""
    names, required = _fields_of(kind)
    return kind(**required | {name: value for name, value in known.items() if name in names})


@cache
def _fields_of(kind: Any) -> tuple[set[str], dict[str, None]]:
    if dataclasses.is_dataclass(kind):
        fields = [field for field in dataclasses.fields(kind) if field.init]
        required = [each.name for each in fields if each.default is each.default_factory]
        return {field.name for field in fields}, dict.fromkeys(required)
    return set(kind._fields), dict.fromkeys(set(kind._fields) - set(kind._field_defaults))


@cache
def gpu_worker_methods() -> frozenset[str]:
    """Read from its source, since importing it needs a GPU's libraries."""
    source = (Path(vllm.__path__[0]) / "v1/worker/gpu_worker.py").read_text("utf-8")
    return frozenset(re.findall(r"(?m)^    def ([a-z]\w+)\(", source))


@cache
def _found(module: str, name: str) -> Any:
    """Return None where this release lacks the module or the name."""
    try:
        return getattr(import_module(module), name)
    except (ImportError, AttributeError):
        return None


def tokenizer_of(model_config: Any) -> Any:
    for module, function in (
        ("vllm.tokenizers", "cached_tokenizer_from_config"),
        ("vllm.tokenizers", "init_tokenizer_from_config"),
        ("vllm.transformers_utils.tokenizer", "cached_tokenizer_from_config"),
    ):
        if load := _found(module, function):
            return load(model_config)
    raise ImportError("the simulated device cannot find this vLLM's tokenizer")


def think_marks_of(vllm_config: Any, tokenizer: Any) -> tuple[str, str] | None:
    """Ask the reasoning parser which marks it looks for."""
    name = vllm_config.structured_outputs_config.reasoning_parser
    if not name:
        return None
    try:
        parsers = import_module("vllm.reasoning").ReasoningParserManager
        parser = parsers.get_reasoning_parser(name)(tokenizer)
    except (KeyError, RuntimeError):
        # A plug-in's parser is unknown here, and the server itself reports one that does not fit.
        return THINK_MARKS
    for pattern in ("reasoning_{}_str", "{}_token", "think_{}_token"):
        start, end = (getattr(parser, pattern.format(side), None) for side in ("start", "end"))
        if isinstance(start, str) and isinstance(end, str):
            return start, end
    return THINK_MARKS


def cache_spec(**sizes: Any) -> Any:
    kind = getattr(kv_cache_interface, "FullAttentionSpec", kv_cache_interface.AttentionSpec)
    return build(kind, **sizes)


def cache_layer_config(spec: Any) -> Any:
    managers = import_module("vllm.v1.core.single_type_kv_cache_manager")
    return managers.FullAttentionManager.layer_config(spec)


def no_compilation_time() -> Any:
    times = getattr(worker_base, "CompilationTimes", None)
    return build(times, language_model=0.0, encoder=0.0) if times else 0.0


def masks_by_request(
    grammar: Any, drafts: dict[str, list[int]], most_drafts: int
) -> dict[str, Sequence[Mask]]:
    """A request has a row for each draft and one more. Newer releases pad those to a stride."""
    rows = getattr(grammar, "grammar_bitmask", None)
    if rows is None:
        return {}
    requests = grammar.structured_output_request_ids
    if isinstance(requests, dict):
        requests = sorted(requests, key=requests.__getitem__)
    is_padded = len(rows) == len(requests) * (most_drafts + 1)
    counts = [1 + (most_drafts if is_padded else len(drafts.get(each, ()))) for each in requests]
    starts = list(accumulate(counts, initial=0))
    return {each: rows[starts[at] : starts[at + 1]] for at, each in enumerate(requests)}


def takes_drafts(sampling_params: Any) -> bool:
    """Older releases draft nothing for a request with logprobs or penalties."""
    is_unsupported = _found("vllm.v1.spec_decode.utils", "is_spec_decode_unsupported")
    return not (is_unsupported and is_unsupported(sampling_params))


def as_sampled(tokens: list[list[int]]) -> list[Any]:
    return [np.array(each, dtype=int) for each in tokens] if _TOKENS_ARE_ARRAYS else tokens


def logprobs_of(tokens: list[list[int]], top: int) -> Any:
    """Each row holds a sampled token, then the `top` likeliest, of which it is the first."""
    by_request = [sampled or [0] for sampled in tokens]
    sampled = np.concatenate(by_request)
    ranks = np.maximum(0, np.arange(top + 1) - 1)
    token_ids = sampled[:, None] ^ ranks
    logprobs = np.tile(-1.0 * ranks, (len(sampled), 1))
    columns = {
        "logprob_token_ids": token_ids,
        "logprobs": logprobs,
        "sampled_token_ranks": np.ones(len(sampled), dtype=int),
    }
    if not _LOGPROBS_ARE_ARRAYS:
        columns = {name: column.tolist() for name, column in columns.items()}
    starts = list(accumulate(map(len, by_request), initial=0))
    return build(outputs.LogprobsLists, **columns, cu_num_generated_tokens=starts)


def prompt_logprobs_of(prompt: list[int], top: int) -> Any:
    tensors = outputs.LogprobsTensors.empty_cpu(len(prompt) - 1, top + 1)
    tensors.logprob_token_ids.numpy()[:] = np.array(prompt[1:])[:, None]
    tensors.logprobs.zero_()
    tensors.selected_token_ranks.fill_(1)
    return tensors
