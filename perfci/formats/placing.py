"""Decide which commit and series each result belongs to."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from perfci.formats.result import BenchmarkResult, Settings, validated
from perfci.formats.settings import split_unlike_runs

# The fingerprint of other tools' results, which keeps them out of any worker's series.
IMPORTED = "imported"


@dataclass(frozen=True)
class Place:
    """The defaults for results whose files do not say where they belong."""

    commit: str = ""
    scenario: str = ""
    testbed: str = ""
    role: str = ""


def placed(results: Sequence[BenchmarkResult], place: Place) -> list[BenchmarkResult]:
    """Give each result a scenario, a testbed and a role. Placing them again changes nothing."""
    workloads: defaultdict[str, set[str]] = defaultdict(set)
    for result in results:
        if not _is_gpu_log(result):
            workloads[result.scenario or place.scenario].add(result.workload)
    # The rows of a long table share equal settings, which saves most of their memory.
    shared: dict[str, Settings] = {}
    located = [_located(result, place, workloads, shared) for result in results]
    return split_unlike_runs(_with_gpu_logs_joined(located))


def _with_gpu_logs_joined(results: list[BenchmarkResult]) -> list[BenchmarkResult]:
    """Give a GPU log the settings of its scenario's only benchmark, so they share a name."""
    only_settings: dict[str, Settings | None] = {}
    for each in results:
        if not _is_gpu_log(each):
            is_alike = only_settings.get(each.scenario, each.settings) == each.settings
            only_settings[each.scenario] = each.settings if is_alike else None
    return [
        replace(each, settings=only_settings.get(each.scenario) or each.settings)
        if _is_gpu_log(each)
        else each
        for each in results
    ]


def _located(
    result: BenchmarkResult,
    place: Place,
    workloads: dict[str, set[str]],
    shared: dict[str, Settings],
) -> BenchmarkResult:
    named, workload = result.scenario or place.scenario, result.workload
    beside = workloads.get(named, set())
    if _is_gpu_log(result) and len(beside) == 1:
        (workload,) = beside
    scenario = named if named and len(beside) <= 1 else f"{named} {workload}"
    scenario = scenario.strip() or IMPORTED
    settings = result.settings
    if not (settings.scenario or result.fingerprint or _is_gpu_log(result)):
        # Under a name that the user gave, the load may change from one commit to the next.
        load, labels = settings.load, settings.labels
        if named:
            load, labels = {}, labels | load
        settings = Settings(scenario, load, labels)
    overruled = tuple(
        f"The file names its own {field}, which is used in place of {given!r}."
        for field, given in vars(place).items()
        if given and getattr(result, field) not in ("", None, given)
    )
    role: Any = result.role or place.role or "subject"
    located = replace(
        result,
        commit=result.commit or place.commit.strip(),
        scenario=scenario,
        settings=shared.setdefault(repr(settings), settings),
        testbed=result.testbed or place.testbed.strip() or IMPORTED,
        role=role,
        workload="",
        notes=result.notes + overruled,
    )
    validated(located, result.source)
    return located


def _is_gpu_log(result: BenchmarkResult) -> bool:
    return result.format.startswith("nvidia-smi")
