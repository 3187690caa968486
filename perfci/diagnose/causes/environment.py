"""Causes outside the code: a package's version, or a setting."""

import re
from collections.abc import Iterator, Sequence

from perfci.diagnose.causes.case import Case
from perfci.diagnose.settings import COMMAND, given_settings, value_differences
from perfci.diagnose.stacks.findings import StackFinding
from perfci.diagnose.time_account import added_ms
from perfci.wire.diagnosis import Cause, ValueDifference

MAX_NAMED = 3

# These settings decide how much an engine does at once, or how much it logs.
_BEARS_ON_SPEED = re.compile(
    r"(?i)max_num_|batch|scheduler|policy|parallel|chunked_prefill|block_size|dtype|quantiz|"
    r"memory_util|gpu_blocks|backend|log(ging)?_level|log_requests|debug|threads|migration|"
    r"speculative|compil|spmd|concurrency|queue_type"
)
# These packages affect a server's speed most, in this order.
_ENGINE_PACKAGES = ("vllm", "sglang", "torch", "ray", "transformers", "triton", "xformers")


def upgraded_package(case: Case, finding: StackFinding) -> ValueDifference | None:
    """Return the package of a function that got slower, if the package's version changed."""
    if finding.difference.change == "moved" or finding.difference.touched:
        return None
    package = finding.function.package.lower().replace("_", "-")
    names = (package, f"py{package}")
    return next((p for p in _new_versions(case) if p.name.lower().replace("_", "-") in names), None)


def dependency_at_fault(case: Case, cause: Cause, package: ValueDifference) -> Cause:
    evidence = (*cause.evidence, case.changed(package))
    if cause.known:
        return cause.model_copy(update={"evidence": evidence})
    return Cause(
        kind="dependency-change",
        headline=f"{package.name} {package.head} is slower",
        summary=f"{package.name} went from {package.base} to {package.head}, and more time is "
        f"spent in its {cause.function}.",
        function=cause.function,
        evidence=evidence,
        advice=f"Pin {package.name}=={package.base} and compare again.",
    )


def changed_dependencies(case: Case) -> Iterator[Cause]:
    weight = {name: index for index, name in enumerate(_ENGINE_PACKAGES)}
    packages = sorted(_new_versions(case), key=lambda p: weight.get(p.name, len(weight)))
    if packages:
        first, others = packages[0], len(packages) - 1
        more = f", and {others} more changed" if others else ""
        yield Cause(
            kind="dependency-change",
            headline=f"{first.name} changed to {first.head}",
            summary=f"{first.name} went from {first.base} to {first.head}{more}. "
            "No profile ties the slowdown to it.",
            evidence=tuple(map(case.changed, packages[: 2 * MAX_NAMED])),
            advice=f"Pin {first.name}=={first.base} and compare again.",
            known=False,
        )


def changed_settings(case: Case) -> Iterator[Cause]:
    limits = value_differences(*(facts.limits for facts in case.facts))
    settings = {
        setting.name: setting
        for setting in (*limits, *case.settings)
        if (setting in limits or _BEARS_ON_SPEED.search(setting.name))
        and (None not in (setting.base, setting.head) or not case.different_programs)
    }
    suspects = list(settings.values()) or _few_given_differences(case)
    for setting in suspects[:MAX_NAMED]:
        what = "A setting that bears on speed" if settings else "A flag or variable"
        yield Cause(
            kind="setting-change",
            headline=f"{setting.name} changed",
            summary=f"{what} differs. {case.changed(setting)}",
            setting=setting.name,
            advice="Give both sides the same value and compare again.",
            known=False,
        )


def _few_given_differences(case: Case) -> Sequence[ValueDifference]:
    """When the same command is slower with only a few flags changed, suspect all of them."""
    given = value_differences(given_settings(case.base), given_settings(case.head))
    same_command = not any(setting.name in (COMMAND, "-m") for setting in given)
    is_slower = case.slower and added_ms(case.time_parts) > 0
    return given if same_command and is_slower and len(given) <= MAX_NAMED else ()


def _new_versions(case: Case) -> list[ValueDifference]:
    return [package for package in case.packages if package.base and package.head]
