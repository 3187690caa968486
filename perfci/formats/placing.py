"""Decide which commit and series each result belongs to."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from perfci.formats.result import BenchmarkResult, Settings, validated
from perfci.formats.settings import kept_apart

# The fingerprint of other tools' results, which keeps them out of any worker's series.
IMPORTED = "imported"


@dataclass(frozen=True)
class Place:
    """Where results go whose files do not say."""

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
    placer = _Placer(place, workloads)
    return kept_apart(_with_gpu_logs_joined([placer.place(result) for result in results]))


def _with_gpu_logs_joined(results: list[BenchmarkResult]) -> list[BenchmarkResult]:
    """A GPU log follows the one benchmark of its scenario, should that get another name."""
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


class _Placer:
    def __init__(self, place: Place, workloads: dict[str, set[str]]) -> None:
        self._given = {field: value for field, value in asdict(place).items() if value}
        self._place, self._workloads = place, workloads
        # The rows of a long table share these, which saves most of their memory.
        self._settings: dict[str, Settings] = {}

    def place(self, result: BenchmarkResult) -> BenchmarkResult:
        place = self._place
        named, workload = result.scenario or place.scenario, result.workload
        beside = self._workloads.get(named, set())
        if _is_gpu_log(result) and len(beside) == 1:
            (workload,) = beside
        scenario = named if named and len(beside) <= 1 else f"{named} {workload}"
        scenario = scenario.strip() or IMPORTED
        overruled = tuple(
            f"The file names its own {field}, which is used in place of {given!r}."
            for field, given in self._given.items()
            if getattr(result, field) not in ("", None, given)
        )
        role: Any = result.role or place.role or "subject"
        located = replace(
            result,
            commit=result.commit or place.commit.strip(),
            scenario=scenario,
            settings=self._settings_of(result, scenario, is_named=bool(named)),
            testbed=result.testbed or place.testbed.strip() or IMPORTED,
            role=role,
            workload="",
            notes=result.notes + overruled,
        )
        validated(located, result.source)
        return located

    def _settings_of(self, result: BenchmarkResult, scenario: str, *, is_named: bool) -> Settings:
        own = result.settings
        if not (own.scenario or result.fingerprint or _is_gpu_log(result)):
            # Under a name that the user gave, the load may change from one commit to the next.
            load, labels = ({}, own.labels | own.load) if is_named else (own.load, own.labels)
            own = Settings(scenario, load, labels)
        return self._settings.setdefault(repr(own), own)


def _is_gpu_log(result: BenchmarkResult) -> bool:
    return result.format.startswith("nvidia-smi")
