"""Check the GPUs that an engine's flags ask for against `gpus_per_instance`."""

import math
import shlex
from collections.abc import Mapping
from itertools import pairwise

from perfci.suite.model import Scenario, Target

TENSOR_PARALLEL = "--tensor-parallel-size"

# An engine runs one rank for each combination of these. Each has vLLM's and SGLang's spellings.
_SIZE_FLAGS = {
    "tensor": (TENSOR_PARALLEL, "-tp", "--tp-size", "--tp"),
    "pipeline": ("--pipeline-parallel-size", "-pp", "--pp-size", "--pp"),
    "data": ("--data-parallel-size", "-dp", "--dp-size", "--dp"),
    "prefill context": ("--prefill-context-parallel-size", "-pcp"),
}


def ranks_asked_for(flags: str) -> int | None:
    """Return None if no flag sets a size. As in the engines, the last repeat of a flag counts."""
    words = [part.replace("_", "-") for word in shlex.split(flags) for part in word.split("=", 1)]
    sizes = {}
    for word, value in pairwise(words):
        for kind, spellings in _SIZE_FLAGS.items():
            if word in spellings and value.isdecimal() and len(value) < 5:
                sizes[kind] = int(value)
    if "--enable-dp-attention" in words:
        # SGLang then shares out the tensor-parallel ranks, and starts no more.
        sizes.pop("data", None)
    return math.prod(sizes.values()) if sizes else None


def ranks_by_engine(scenario: Scenario, targets: Mapping[str, Target]) -> dict[str, int | None]:
    """Return the ranks that each of the scenario's engines asks for. Commands are left out."""
    names = [name for name in (scenario.subject, scenario.reference) if name and name in targets]
    engines = [targets[name].fronts for name in names]
    names += [engine for engine in engines if engine and engine in targets]
    return {
        name: ranks_asked_for(f"{scenario.engine_args} {targets[name].args}")
        for name in names
        if targets[name].kind != "command"
    }


def with_derived_parallelism(scenario: Scenario, targets: Mapping[str, Target]) -> Scenario:
    """Derive `gpus_per_instance` from the engine's flags, or the flags from it."""
    ranks = ranks_by_engine(scenario, targets)
    asked = [count for count in ranks.values() if count]
    gpus = scenario.gpus_per_instance
    if gpus is None and asked:
        return scenario.model_copy(update={"gpus_per_instance": max(asked)})
    subject = targets.get(scenario.subject)
    if gpus is None and subject and (scenario.subject in ranks or subject.fronts in ranks):
        return scenario.model_copy(update={"gpus_per_instance": 1})
    lines = [scenario.engine_args, *(targets[name].args for name in ranks)]
    # A --config file may hold the sizes.
    if gpus and gpus > 1 and ranks and not asked and not any("--config" in line for line in lines):
        flags = f"{scenario.engine_args} {TENSOR_PARALLEL} {gpus}".strip()
        return scenario.model_copy(update={"engine_args": flags})
    return scenario


def parallelism_warnings(scenario: Scenario, targets: Mapping[str, Target]) -> dict[str, str]:
    """Return a warning for each target whose flags disagree with `gpus_per_instance`."""
    gpus, warnings = scenario.gpus_per_instance, {}
    for name, ranks in ranks_by_engine(scenario, targets).items():
        if gpus and ranks and ranks != gpus:
            outcome = "the rest stay idle" if ranks < gpus else "it is unlikely to start"
            warnings[name] = (
                f"gpus_per_instance is {gpus}, but {TENSOR_PARALLEL} and the other parallel sizes "
                f'of "{name}" ask for {ranks}, so {outcome}. Remove one, or make them agree.'
            )
    return warnings
