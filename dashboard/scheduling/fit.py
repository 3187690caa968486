"""Whether a worker may take a run. Claims and the reasons for waiting both read this one list."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from django.db.models import Q
from django.utils import timezone

from dashboard.models import Priority, Run, Worker
from dashboard.scheduling.admission import Admission

# A run matches if each column named has one of the values given.
Pattern = Mapping[str, Collection[object]]
_ANY_RUN: list[Pattern] = [{}]


@dataclass(frozen=True)
class Requirement:
    # A worker may take the runs that match any of these patterns.
    patterns: Callable[[Worker, Admission], list[Pattern]]
    # Why a run waits, given the workers that met every earlier requirement and fail this one.
    reason: Callable[[Run, Sequence[Worker]], str]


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
            return [], requirement.reason(run, workers)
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
    needed = "1 GPU" if run.gpus == 1 else f"{run.gpus} GPUs"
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


def _labels(worker: Worker, admission: Admission) -> list[Pattern]:
    # A worker has few labels, so every set of them can be listed, which any database can match.
    sizes = range(len(worker.labels) + 1)
    return [{"labels": [",".join(some) for n in sizes for some in combinations(worker.labels, n)]}]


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


def _saying(reason: str) -> Callable[[Run, Sequence[Worker]], str]:
    return lambda run, workers: reason


REQUIREMENTS = [
    Requirement(_not_paused, _saying("Its project is paused.")),
    Requirement(
        _testbed,
        _saying("It must run on the same testbed as before, and no worker there is connected."),
    ),
    Requirement(_gpus, _too_few_gpus),
    Requirement(_sandbox, _saying("Its code is untrusted, and no worker that fits has a sandbox.")),
    Requirement(_labels, _missing_labels),
    Requirement(_not_drained, _saying("Every worker that fits is drained.")),
    Requirement(_daily_budget, _saying("Its project has used its daily GPU-hours.")),
    Requirement(_no_obstacle, _obstacle),
    Requirement(_not_avoided, _saying("Another run of its project has just met an outage.")),
]
