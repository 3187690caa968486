"""A track run's figures become points."""

from statistics import fmean, median

from django.utils import timezone

from dashboard.models import Point, Run, Series
from perfci.metrics import METRICS
from perfci.stats.failed_requests import ERROR_RATE
from perfci.wire.results import ArmName, Round, Verdict

_ARMS: dict[str, ArmName] = {Series.Role.SUBJECT: "head", Series.Role.REFERENCE: "head-reference"}


def store_points(run: Run) -> None:
    """Of a track run. What failed is never charted as a number."""
    if run.kind != Run.Kind.TRACK or run.state != Run.State.DONE:
        return
    if run.verdict is None or run.verdict.outcome == "failed":
        return
    runs = _runs_of_the_point(run)
    rounds = [by_arm for each in runs for by_arm in each.whole_rounds()]
    scenario = run.plan.scenario
    scope = {"scenario": run.scenario, "fingerprint": run.fingerprint, "testbed": run.testbed}
    known = {(each.role, each.metric): each for each in run.project.series.filter(**scope)}
    points = []
    for (role, metric), value in _typical_values(run.verdict).items():
        values = _each_round(rounds, role, metric, scenario.offset_of(metric))
        if not values:
            continue
        if len(runs) > 1:
            # The median of a rate that is mostly zero would hide every failure.
            value = fmean(values) if metric == ERROR_RATE else median(values)
        series = known.get((role, metric)) or run.project.series.create(
            **scope, role=role, metric=metric, simulated=scenario.simulated or ""
        )
        spread = {"rounds": values, "low": min(values), "high": max(values)}
        points.append(Point(series=series, commit=run.commit, run=runs[-1], value=value, **spread))
    Point.objects.bulk_create(
        points,
        update_conflicts=True,
        unique_fields=["series", "commit"],
        update_fields=["run", "value", "rounds", "low", "high"],
    )
    run.project.series.filter(**scope).update(updated_at=timezone.now())


def _runs_of_the_point(run: Run) -> list[Run]:
    """The run that measured its commit, and those that have added rounds to that since."""
    alike = run.commit.runs.filter(
        kind=Run.Kind.TRACK,
        state=Run.State.DONE,
        scenario=run.scenario,
        fingerprint=run.fingerprint,
        testbed=run.testbed_id,
    ).exclude(outcome="failed")
    first = run
    if run.trigger == Run.Trigger.MORE_ROUNDS:
        first = alike.filter(pk__lt=run.pk).exclude(trigger=run.trigger).last() or run
    return [first, *alike.filter(pk__gt=first.pk, trigger=Run.Trigger.MORE_ROUNDS).order_by("pk")]


def _typical_values(verdict: Verdict) -> dict[tuple[str, str], float]:
    by_role = {role: verdict.typical.get(arm, {}) for role, arm in _ARMS.items()}
    by_role[Series.Role.OVERHEAD] = verdict.overhead_pct
    return {
        (role, metric): value
        for role, values in by_role.items()
        for metric, value in values.items()
        if metric in METRICS
    }


def _each_round(rounds: list[Round], role: str, metric: str, offset: float) -> list[float]:
    def read(by_arm: Round, arm: ArmName) -> float | None:
        return by_arm[arm].metrics.get(metric) if arm in by_arm else None

    def value_of(by_arm: Round) -> float | None:
        if role in _ARMS:
            return read(by_arm, _ARMS[role])
        reference, subject = read(by_arm, "head-reference"), read(by_arm, "head")
        if reference is None or subject is None:
            return None
        return METRICS[metric].worsening_pct(reference, subject, offset)

    return [value for value in map(value_of, rounds) if value is not None]
