"""Which projects may start runs just now."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Self

from django.db.models import Sum
from django.utils import timezone

from dashboard.models import Project, Run, Testbed


@dataclass(frozen=True)
class Admission:
    """What a claim must know beside the run and the worker. Projects are given by id."""

    projects: frozenset[int]
    paused: frozenset[int]
    # Those that have used their `daily_gpu_hours` in the last 24 hours.
    over_budget: frozenset[int]
    # The ids of the testbeds that are variants of another, each with that one's id.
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
