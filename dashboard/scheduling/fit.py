"""Decide whether a worker may take a run.

REQUIREMENTS gives both the filter for a claim and the reason that is shown for a waiting run.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import combinations
from typing import Self

from django.db.models import Q, Sum
from django.utils import timezone

from dashboard.models import Priority, Project, Run, Testbed, Worker
from perfci.text import count_of
from perfci.wire.claims import TOOLS

# A run matches if each column named has one of the values given.
Pattern = Mapping[str, Collection[object]]
_ANY_RUN: list[Pattern] = [{}]


@dataclass(frozen=True)
class Admission:
    """What a claim must know beside the run and the worker. Projects are given by id."""

    projects: frozenset[int]
    paused: frozenset[int]
    # These projects have used their `daily_gpu_hours` in the last 24 hours.
    over_budget: frozenset[int]
    # Each pair is the id of a variant, and the id of the testbed that it is a variant of.
    testbed_variants: tuple[tuple[int, int | None], ...]

    @classmethod
    def now(cls) -> Self:
        rows = Project.objects.values_list(
            "pk", "paused_at", "suite_json__project__daily_gpu_hours"
        )
        return cls(
            projects=frozenset(pk for pk, _, _ in rows),
            paused=frozenset(pk for pk, paused_at, _ in rows if paused_at),
            over_budget=frozenset(
                pk for pk, _, hours in rows if hours and _gpu_s_in_a_day(pk) >= hours * 3600
            ),
            testbed_variants=tuple(
                Testbed.objects.exclude(variant_of=None).values_list("pk", "variant_of")
            ),
        )


def _gpu_s_in_a_day(project_id: int) -> float:
    now = timezone.now()
    runs = Run.objects.filter(project=project_id)
    ended = runs.filter(ended_at__gte=now - timedelta(days=1)).aggregate(s=Sum("gpu_s"))["s"]
    running = runs.filter(state=Run.State.RUNNING).select_related("worker")
    return (ended or 0) + sum(run.gpu_s + run.attempt_gpu_s() for run in running)


@dataclass(frozen=True)
class Requirement:
    # A worker may take the runs that match any of these patterns.
    patterns: Callable[[Worker, Admission], list[Pattern]]
    # Why a run waits, given the workers that met every earlier requirement and fail this one.
    reason: str | Callable[[Run, Sequence[Worker]], str]


def fits(worker: Worker, admission: Admission) -> Q:
    """Return a filter for the runs that this worker may take."""
    query = Q()
    for requirement in REQUIREMENTS:
        patterns = requirement.patterns(worker, admission)
        if patterns != _ANY_RUN:
            query &= _any_of(patterns)
    return query


def workers_for(
    run: Run, workers: Sequence[Worker], admission: Admission
) -> tuple[Sequence[Worker], str]:
    """Return the workers that may take this run and, if there is none, why not."""
    for requirement in REQUIREMENTS:
        left = [each for each in workers if _matches(run, requirement.patterns(each, admission))]
        if not left:
            reason = requirement.reason
            return [], reason if isinstance(reason, str) else reason(run, workers)
        workers = left
    return workers, ""


def _matches(run: Run, patterns: Iterable[Pattern]) -> bool:
    return any(
        all(getattr(run, column) in values for column, values in pattern.items())
        for pattern in patterns
    )


def _any_of(patterns: Iterable[Pattern]) -> Q:
    query = Q(pk__in=[])
    for pattern in patterns:
        query |= Q(*(_one_of(column, values) for column, values in pattern.items()))
    return query


def _one_of(column: str, values: Collection[object]) -> Q:
    if isinstance(values, range):
        return Q(**{f"{column}__range": (values.start, values.stop - 1)})
    # A lone value may be None, which SQL's IN would never match.
    return Q(**{column: next(iter(values))}) if len(values) == 1 else Q(**{f"{column}__in": values})


def _not_paused(worker: Worker, admission: Admission) -> list[Pattern]:
    return [{"project_id": admission.projects - admission.paused}] if admission.paused else _ANY_RUN


def _testbed(worker: Worker, admission: Admission) -> list[Pattern]:
    def one_of(*ids: int | None) -> Pattern:
        variants = [variant for variant, whole in admission.testbed_variants if whole in ids]
        return {"required_testbed_id": [*ids, *variants]}

    if worker.cluster:
        return [{"required_testbed_id": [None]}, one_of(*worker.job_testbeds)]
    return [
        {"required_testbed_id": [None]},
        {"on_simulated_device": [False], **one_of(worker.testbed_id)},
        {"on_simulated_device": [True], **one_of(worker.cpu_testbed_id)},
    ]


def _gpus(worker: Worker, admission: Admission) -> list[Pattern]:
    enough: list[Pattern] = [{"gpus": range(len(worker.gpus) + 1)}]
    return enough if worker.gpus else [*enough, {"gpus_optional": [True]}]


def _too_few_gpus(run: Run, workers: Sequence[Worker]) -> str:
    needed = count_of(run.gpus, "GPU")
    return f"It needs {needed}, and no worker has over {max(len(each.gpus) for each in workers)}."


def _no_obstacle(worker: Worker, admission: Admission) -> list[Pattern]:
    if worker.obstacle is None:
        return _ANY_RUN
    free_gpus = worker.obstacle.free_gpus
    return [] if free_gpus is None else [{"gpus": range(free_gpus + 1)}]


def _obstacle(run: Run, workers: Sequence[Worker]) -> str:
    worker = workers[0]
    return f"{worker.name} cannot start it now. {worker.obstacle and worker.obstacle.reason}"


def _sandbox(worker: Worker, admission: Admission) -> list[Pattern]:
    return _ANY_RUN if worker.sandbox else [{"trusted": [True]}]


def _tools(worker: Worker, admission: Admission) -> list[Pattern]:
    installed = [tool for tool in TOOLS if tool not in worker.missing_tools]
    return [{"tools": _subsets(installed)}] if worker.missing_tools else _ANY_RUN


def _missing_tools(run: Run, workers: Sequence[Worker]) -> str:
    needed = " and ".join(words for tool, words in TOOLS.items() if tool in run.tools.split(","))
    return f"It needs {needed}, and no worker that fits has that."


def _labels(worker: Worker, admission: Admission) -> list[Pattern]:
    return [{"labels": _subsets(worker.labels)}]


def _subsets(names: Sequence[str]) -> list[str]:
    """List every subset, since there are few names and any database can match a list."""
    return [",".join(some) for size in range(len(names) + 1) for some in combinations(names, size)]


def _missing_labels(run: Run, workers: Sequence[Worker]) -> str:
    return f"No worker that fits has the labels that it needs: {run.labels.replace(',', ', ')}."


def _not_drained(worker: Worker, admission: Admission) -> list[Pattern]:
    return [] if worker.drained else _ANY_RUN


def _daily_budget(worker: Worker, admission: Admission) -> list[Pattern]:
    if not (worker.gpus and admission.over_budget):
        return _ANY_RUN
    return [
        {"project_id": admission.projects - admission.over_budget},
        {"gpus": [0]},
        {"priority": [Priority.OVERDUE_TIP]},
    ]


def _not_avoided(worker: Worker, admission: Admission) -> list[Pattern]:
    if worker.avoided_until is None or worker.avoided_until <= timezone.now():
        return _ANY_RUN
    return [{"project_id": admission.projects - {worker.avoided_project_id}}]


REQUIREMENTS = [
    Requirement(_not_paused, "Its project is paused."),
    Requirement(
        _testbed, "It must run on the same testbed as before, and no worker there is connected."
    ),
    Requirement(_gpus, _too_few_gpus),
    Requirement(_sandbox, "Its code is untrusted, and no worker that fits has a sandbox."),
    Requirement(_tools, _missing_tools),
    Requirement(_labels, _missing_labels),
    Requirement(_not_drained, "Every worker that fits is drained."),
    Requirement(_daily_budget, "Its project has used its daily GPU-hours."),
    Requirement(_no_obstacle, _obstacle),
    Requirement(_not_avoided, "Another run of its project has just met an outage."),
]
