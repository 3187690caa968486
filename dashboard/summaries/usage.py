"""GPU-hours by project."""

from dataclasses import dataclass
from datetime import timedelta

from django.db.models import Q, Sum
from django.utils import timezone

from dashboard.models import Project


@dataclass(frozen=True)
class Usage:
    """Of runs that have ended. Days are UTC's, and include today."""

    project: str
    today_gpu_hours: float
    week_gpu_hours: float
    month_gpu_hours: float
    daily_gpu_hours: float | None


def usage_by_project() -> list[Usage]:
    today = timezone.now().date()
    sums = [
        Sum("gpu_days__gpu_s", filter=Q(gpu_days__day__gt=today - timedelta(days)), default=0)
        for days in (1, 7, 30)
    ]
    budgets = dict(Project.objects.values_list("name", "suite_json__project__daily_gpu_hours"))
    rows = Project.objects.values("name").annotate(day=sums[0], week=sums[1], month=sums[2])
    return [
        Usage(name, day / 3600, week / 3600, month / 3600, budgets.get(name))
        for name, day, week, month in rows.order_by("name").values_list(
            "name", "day", "week", "month"
        )
    ]
