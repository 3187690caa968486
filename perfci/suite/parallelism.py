"""How many GPUs an engine's flags ask for, held against `gpus_per_instance`."""

import math
import shlex
from collections.abc import Mapping
from itertools import pairwise

from perfci.suite.model import Scenario, Target

TENSOR_PARALLEL = "--tensor-parallel-size"

# vLLM runs one rank for each combination of these.
_SIZE_FLAGS = {
    TENSOR_PARALLEL: "-tp",
    "--pipeline-parallel-size": "-pp",
    "--data-parallel-size": "-dp",
    "--prefill-context-parallel-size": "-pcp",
}


def ranks_asked_for(flags: str) -> int | None:
    """None where no flag says. As in vLLM, the last of a repeated flag counts."""
    words = [part for word in shlex.split(flags) for part in word.split("=", 1)]
    sizes = {}
    for word, value in pairwise(words):
        for flag, short in _SIZE_FLAGS.items():
            if word.replace("_", "-") in (flag, short) and value.isdecimal() and len(value) < 5:
                sizes[flag] = int(value)
    return math.prod(sizes.values()) if sizes else None


def ranks_by_engine(scenario: Scenario, targets: Mapping[str, Target]) -> dict[str, int | None]:
    """For each target of the scenario whose flags perfci knows."""
    names = [name for name in (scenario.subject, scenario.reference) if name and name in targets]
    engines = [targets[name].fronts for name in names]
    names += [engine for engine in engines if engine and engine in targets]
    return {
        name: ranks_asked_for(f"{scenario.engine_args} {targets[name].args}")
        for name in names
        if targets[name].kind != "command"
    }


def with_derived_parallelism(scenario: Scenario, targets: Mapping[str, Target]) -> Scenario:
    """Of `gpus_per_instance` and the engine's flags, the one left out follows the other."""
    ranks = ranks_by_engine(scenario, targets)
    asked = [count for count in ranks.values() if count]
    gpus = scenario.gpus_per_instance
    if gpus is None and asked:
        return scenario.model_copy(update={"gpus_per_instance": max(asked)})
    if gpus is None and (scenario.subject in ranks or _fronts(scenario, targets) in ranks):
        return scenario.model_copy(update={"gpus_per_instance": 1})
    lines = [scenario.engine_args, *(targets[name].args for name in ranks)]
    # A --config file may hold the sizes.
    if gpus and gpus > 1 and ranks and not asked and not any("--config" in line for line in lines):
        flags = f"{scenario.engine_args} {TENSOR_PARALLEL} {gpus}".strip()
        return scenario.model_copy(update={"engine_args": flags})
    return scenario


def parallelism_warnings(scenario: Scenario, targets: Mapping[str, Target]) -> dict[str, str]:
    """By the target whose flags disagree with `gpus_per_instance`."""
    gpus, warnings = scenario.gpus_per_instance, {}
    for name, ranks in ranks_by_engine(scenario, targets).items():
        if gpus and ranks and ranks != gpus:
            outcome = "the rest stay idle" if ranks < gpus else "it is unlikely to start"
            warnings[name] = (
                f"gpus_per_instance is {gpus}, but {TENSOR_PARALLEL} and the other parallel sizes "
                f'of "{name}" ask for {ranks}, so {outcome}. Remove one, or make them agree.'
            )
    return warnings


def _fronts(scenario: Scenario, targets: Mapping[str, Target]) -> str | None:
    return targets[scenario.subject].fronts if scenario.subject in targets else None
