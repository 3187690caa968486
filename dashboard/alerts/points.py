"""A track run's figures become points."""

from django.utils import timezone

from dashboard.models import Point, Run, Series
from perfci.metrics import METRICS
from perfci.wire.results import ArmName, Round, Verdict

_ARMS: dict[str, ArmName] = {Series.Role.SUBJECT: "head", Series.Role.REFERENCE: "head-reference"}


def store_points(run: Run) -> None:
    """Of a track run. What failed is never charted as a number."""
    verdict = run.verdict
    if run.kind != Run.Kind.TRACK or run.state != Run.State.DONE:
        return
    if verdict is None or verdict.outcome == "failed":
        return
    rounds = run.whole_rounds()
    scope = {"scenario": run.scenario, "fingerprint": run.fingerprint, "testbed": run.testbed}
    simulated = run.plan.scenario.simulated or ""
    points = []
    for (role, metric), value in _typical_values(verdict).items():
        if values := _each_round(rounds, role, metric, run.plan.scenario.offset_of(metric)):
            series, _ = run.project.series.get_or_create(
                **scope, role=role, metric=metric, defaults={"simulated": simulated}
            )
            spread = {"rounds": values, "low": min(values), "high": max(values)}
            points.append(Point(series=series, commit=run.commit, run=run, value=value, **spread))
    Point.objects.bulk_create(
        points,
        update_conflicts=True,
        unique_fields=["series", "commit"],
        update_fields=["run", "value", "rounds", "low", "high"],
    )
    run.project.series.filter(**scope).update(updated_at=timezone.now())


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
