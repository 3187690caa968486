"""Decide which commit and series each result belongs to."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from perfci.formats.export import exported_result
from perfci.formats.result import Result, Settings
from perfci.formats.settings import kept_apart

# The fingerprint of other tools' results, which keeps them out of any worker's series.
IMPORTED = "imported"


@dataclass(frozen=True)
class Place:
    """For results that do not say."""

    commit: str = ""
    scenario: str = ""
    testbed: str = ""
    role: str = ""


def placed(results: Sequence[Result], place: Place) -> list[Result]:
    """Each with a scenario, testbed and role. Placing them again changes nothing."""
    workloads: defaultdict[str, set[str]] = defaultdict(set)
    for result in results:
        if not _is_gpu_log(result):
            workloads[result.scenario or place.scenario].add(result.workload)
    named = [_placed(result, place, workloads) for result in results]
    return kept_apart(_with_gpu_logs_joined(named))


def _with_gpu_logs_joined(results: list[Result]) -> list[Result]:
    """A GPU log follows the one benchmark of its scenario, should that get another name."""
    benchmarks: defaultdict[str, list[Settings]] = defaultdict(list)
    for result in results:
        if not _is_gpu_log(result):
            benchmarks[result.scenario].append(result.settings)
    joined = []
    for result in results:
        beside = benchmarks[result.scenario]
        if _is_gpu_log(result) and beside and all(each == beside[0] for each in beside):
            result = result.model_copy(update={"settings": beside[0]})
        joined.append(result)
    return joined


def _placed(result: Result, place: Place, workloads: dict[str, set[str]]) -> Result:
    named, workload = result.scenario or place.scenario, result.workload
    beside = workloads.get(named, set())
    if _is_gpu_log(result) and len(beside) == 1:
        (workload,) = beside
    scenario = named if named and len(beside) <= 1 else f"{named} {workload}".strip()
    overruled = tuple(
        f"The file names its own {field}, which is used in place of {given!r}."
        for field, given in asdict(place).items()
        if given and getattr(result, field) not in ("", None, given)
    )
    scenario = scenario.strip() or IMPORTED
    settings = result.settings
    if not (settings.scenario or result.fingerprint or _is_gpu_log(result)):
        # Under a name that the user gave, the load may change from one commit to the next.
        load = {} if named else settings.load
        labels = settings.labels | settings.load if named else settings.labels
        settings = settings.model_copy(
            update={"scenario": scenario, "load": load, "labels": labels}
        )
    fields = {
        "commit": result.commit or place.commit.strip(),
        "scenario": scenario,
        "settings": settings,
        "testbed": result.testbed or place.testbed.strip() or IMPORTED,
        "role": result.role or place.role or "subject",
        "workload": "",
        "notes": result.notes + overruled,
    }
    return exported_result(dict(result) | fields, result.source)


def _is_gpu_log(result: Result) -> bool:
    return result.format.startswith("nvidia-smi")
