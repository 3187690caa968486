"""Keep unlike runs apart, even where their model, concurrency and rate give them one name.

A setting joins a scenario's name only once two runs differ in it, so a series keeps its name for
as long as it holds runs of one kind.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from perfci.formats.labels import COMMIT_KEYS, key_of
from perfci.formats.result import MAX_NAME_CHARACTERS, BenchmarkResult, Settings, positive
from perfci.suite.secret_names import is_secret_name

_MAX_SETTINGS = 32
# These tell one repeat from another, not one kind of run from another.
_OF_ONE_REPEAT = re.compile(
    r"(^|_)(date|time|timestamp|datetime|at|id|uuid|url|seed|run|round|rep|repeat|repetition"
    r"|trial|attempt|iter|iteration|job|build)(_(n|no|num|number|idx|index))?$"
)
_A_TIME_OR_AN_ID = re.compile(r"20\d\d-?\d\d-?\d\d[T_ -]?\d\d|[0-9a-f]{8}-[0-9a-f]{4}-")
# Measured lengths vary with the seed. Those within this factor of each other are the same.
_SAME_WITHIN = {"mean_input_len": 1.5, "mean_output_len": 1.5, "isl": 1.03}

SettingValues = dict[str, str]


def settings_of(
    load: Mapping[str, object] | None = None, labels: Mapping[str, object] | None = None
) -> Settings:
    kept = {
        key: value
        for key, value in _values(labels or {}).items()
        if not (key in COMMIT_KEYS or is_secret_name(key) or _OF_ONE_REPEAT.search(key))
        and not _A_TIME_OR_AN_ID.search(value)
    }
    return Settings(load=_values(load or {}), labels=dict(list(kept.items())[:_MAX_SETTINGS]))


def mean_lengths(
    input_tokens: object, output_tokens: object, requests: object = 1
) -> SettingValues:
    totals = {"mean_input_len": positive(input_tokens), "mean_output_len": positive(output_tokens)}
    count = positive(requests)
    return {key: f"{total / count:.0f}" for key, total in totals.items() if total and count}


def split_unlike_runs(
    results: Sequence[BenchmarkResult], earlier: Iterable[BenchmarkResult] = ()
) -> list[BenchmarkResult]:
    """Return the placed results, each under the scenario of its kind of run.

    `earlier` are those that are stored already, oldest first, and spell commits as `results` do.
    """
    everything = [*earlier, *results]
    first_new = len(everything) - len(results)
    groups: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for index, result in enumerate(everything):
        if result.settings.scenario:
            groups[result.settings.scenario, result.testbed].append(index)
    for (scenario, _), indices in groups.items():
        runs = [everything[index] for index in indices]
        values = _with_like_lengths_equal(runs)
        keys = _keys_that_differ(runs, values)
        names: dict[tuple[str, ...], str] = {}
        for index, run, own in zip(indices, runs, values, strict=True):
            kind = tuple(f"{key}={own[key]}" for key in keys if key in own)
            if index < first_new:
                if run.scenario not in names.values():
                    names.setdefault(kind, run.scenario)
                continue
            if kind not in names:
                name = _name(scenario, kind)
                names[kind] = _name(name, ("default",)) if name in names.values() else name
            if run.scenario != names[kind]:
                everything[index] = replace(run, scenario=names[kind])
    return everything[first_new:]


def _keys_that_differ(runs: list[BenchmarkResult], values: list[SettingValues]) -> list[str]:
    """Find the settings that split a series. Labels may change between commits; load may not."""
    loads: defaultdict[str, set[str]] = defaultdict(set)
    points: defaultdict[tuple[str, object], list[SettingValues]] = defaultdict(list)
    for run, own in zip(runs, values, strict=True):
        points[run.commit, run.role].append(own)
        for key in run.settings.load:
            loads[key].add(own[key])
    keys = {key for key, seen in loads.items() if len(seen) > 1}
    for first, *others in points.values():
        keys.update(key for other in others for key, _ in first.items() ^ other.items())
    # Leave measured lengths out of the name if the stated settings already separate the runs.
    kinds = {tuple(map(own.get, sorted(keys))) for own in values}
    stated = sorted(keys - _SAME_WITHIN.keys())
    if len({tuple(map(own.get, stated)) for own in values}) == len(kinds):
        return stated
    return sorted(keys)


def _with_like_lengths_equal(runs: list[BenchmarkResult]) -> list[SettingValues]:
    values = [run.settings.labels | run.settings.load for run in runs]
    for key, factor in _SAME_WITHIN.items():
        seen: list[float] = []
        for own in values:
            if length := positive(own.get(key)):
                like = next((each for each in seen if 1 / factor < length / each < factor), None)
                if like is None:
                    seen.append(length)
                own[key] = f"{like or length:g}"
    return values


def _name(scenario: str, kind: tuple[str, ...]) -> str:
    name = " ".join((scenario, *kind))
    if len(name) <= MAX_NAME_CHARACTERS:
        return name
    return f"{name[: MAX_NAME_CHARACTERS - 9]} {hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _values(given: Mapping[str, object]) -> SettingValues:
    values = {}
    for label, value in given.items():
        if isinstance(value, str | int | float):
            text = f"{value:.10g}" if isinstance(value, float) else str(value)
            values[key_of(label)[:40]] = "".join(filter(str.isprintable, text[:200])).strip()
    return {key: text for key, text in values.items() if key and text}
