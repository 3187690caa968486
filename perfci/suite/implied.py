"""The keys that a suite leaves out, where they follow from its other keys."""

from collections.abc import Mapping

from perfci.metrics import STEP_GAP
from perfci.suite.model import Scenario, Target
from perfci.suite.parallelism import with_derived_parallelism

_USUAL_INSTALL = {"vllm": ("vllm",), "sglang": ("sglang",), "llumnix": (".[vllm]",), "command": ()}


def completed_scenario(scenario: Scenario, targets: Mapping[str, Target]) -> Scenario:
    subject = targets.get(scenario.subject)
    if scenario.reference is None and subject and subject.fronts in targets:
        scenario = scenario.model_copy(update={"reference": subject.fronts})
    if not scenario.is_simulated:
        return with_derived_parallelism(scenario, targets)
    words = f"the device is a timer with steps {_step_length(scenario)}, and no model runs"
    watches_gap = "watch" not in scenario.model_fields_set
    return scenario.model_copy(
        update={
            "simulated": scenario.simulated or words,
            "gpus_per_instance": 0,
            "watch": (*scenario.watch, STEP_GAP) if watches_gap else scenario.watch,
        }
    )


def _step_length(scenario: Scenario) -> str:
    if isinstance(scenario.step_model, str):
        return f'that follow their batch as in "{scenario.step_model}"'
    return "that follow their batch" if scenario.step_model else f"of {scenario.step_ms:g} ms"


def completed_target(
    name: str, targets: Mapping[str, Target], scenarios: Mapping[str, Scenario]
) -> Target:
    """An engine that names no source gets the usual one: for a reference, its subject's vLLM."""
    target = targets[name]
    if target.install or target.installed_by or target.interpreter or target.image:
        return target
    subjects = {each.subject for each in scenarios.values() if each.reference == name}
    if target.kind == "vllm" and len(subjects) == 1:
        subject = targets.get(subject_name := subjects.pop())
        if subject and subject.kind == "llumnix" and not subject.image:
            return target.model_copy(update={"installed_by": subject_name})
    return target.model_copy(update={"install": _USUAL_INSTALL[target.kind]})
