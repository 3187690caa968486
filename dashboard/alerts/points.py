"""A track run's figures become points, and a comparison's trials correct them."""

from django.utils import timezone

from dashboard.models import Point, Run, Series
from perfci.metrics import METRICS, is_counted
from perfci.suite.model import Scenario
from perfci.wire.results import ArmName, Round, Verdict

_ARMS: dict[str, ArmName] = {Series.Role.SUBJECT: "head", Series.Role.REFERENCE: "head-reference"}


def store_points(run: Run) -> None:
    """Store a track run's figures as points. A run that failed is never charted as a number.

    A run of more rounds adds to its commit's points, and any other run replaces them.
    """
    if run.kind != Run.Kind.TRACK or run.state != Run.State.DONE:
        return
    if run.verdict is None or run.verdict.outcome == "failed":
        return
    scope = {"scenario": run.scenario, "fingerprint": run.fingerprint, "testbed": run.testbed}
    stored = run.commit.points.filter(series__in=Series.beside(run))
    if stored.filter(run__gte=run.pk).exists():
        # A run may be followed up twice, and must neither count twice nor undo a later run.
        return
    kept = {
        point.series_id: point.rounds or [point.value]
        for point in (stored if run.trigger == Run.Trigger.MORE_ROUNDS else ())
    }
    rounds, scenario = run.whole_rounds(), run.plan.scenario
    known = {(each.role, each.metric): each for each in Series.beside(run)}
    points = []
    for (role, metric), value in _typical_values(run.verdict).items():
        values = _each_round(rounds, "head", role, metric, scenario)
        if not values:
            continue
        series = known.get((role, metric)) or run.project.series.create(
            **scope, role=role, metric=metric, simulated=scenario.simulated or ""
        )
        if series.pk in kept:
            values = kept[series.pk] + values
            value = METRICS[metric].typical(values)
        spread = {"rounds": values, "low": min(values), "high": max(values)}
        points.append(Point(series=series, commit=run.commit, run=run, value=value, **spread))
    Point.objects.bulk_create(
        points,
        update_conflicts=True,
        unique_fields=["series", "commit"],
        update_fields=["run", "value", "rounds", "low", "high"],
    )
    Series.beside(run).update(updated_at=timezone.now())


def correct_points(run: Run) -> None:
    """Add a comparison's trials to the points of its commits.

    The trials replace rounds that they contradict, because they ran side by side with the other
    commit's. If the base also differs from its point, the testbed itself has changed, and only
    overheads are corrected.
    """
    plan, verdict = run.plan, run.verdict
    if run.kind != Run.Kind.COMPARE or run.state != Run.State.DONE or run.pull_request:
        return
    if verdict is None or verdict.outcome == "failed" or verdict.host_too_busy:
        return
    if plan.base_pins or plan.head_pins:
        return
    if plan.scenario.launch and is_counted(plan.scenario.watch):
        # A search serves one workload alone, whose count differs from that within its launch.
        return
    series = Series.beside(run)
    sides = {run.base_id: "base", run.commit_id: "head"}
    stored = Point.objects.filter(series__in=series, commit__in=sides.keys() - {None})
    points = list(stored.select_related("series"))
    rounds = run.whole_rounds() if points else []

    def trials_of(point: Point) -> list[float]:
        role, metric = point.series.role, point.series.metric
        return _each_round(rounds, sides[point.commit_id], role, metric, plan.scenario)

    def contradicts(point: Point, values: list[float]) -> bool:
        name, metric = point.series.metric, METRICS[point.series.metric]
        offset = (
            100
            if point.series.role == Series.Role.OVERHEAD
            else plan.scenario.offset_of(name, verdict.typical.get("head"))
        )
        change_pct = metric.change_pct(point.value, metric.typical(values), offset)
        tolerance_pct = max(
            plan.scenario.min_effect_pct_of(name), 3 * verdict.noise_pct.get(name, 0)
        )
        return change_pct is None or abs(change_pct) > tolerance_pct

    compared = {point: values for point in points if (values := trials_of(point))}
    base_moved = [
        contradicts(point, values)
        for point, values in compared.items()
        if point.commit_id == run.base_id and point.series.metric in plan.scenario.watch
    ]
    is_testbed_unchanged = bool(base_moved) and not any(base_moved)
    corrected = [
        each
        for each in compared
        if is_testbed_unchanged or each.series.role == Series.Role.OVERHEAD
    ]
    for point in corrected:
        values, kept = compared[point], point.rounds or [point.value]
        if len(values) > 1 and contradicts(point, values):
            kept = []
        # A run may be followed up twice, and must count once.
        point.rounds = kept + [value for value in values if value not in kept]
        point.value = METRICS[point.series.metric].typical(point.rounds)
        point.low, point.high = min(point.rounds), max(point.rounds)
    if Point.objects.bulk_update(corrected, ["value", "rounds", "low", "high"]):
        series.update(updated_at=timezone.now())


def _typical_values(verdict: Verdict) -> dict[tuple[str, str], float]:
    by_role = {role: verdict.typical.get(arm, {}) for role, arm in _ARMS.items()}
    by_role[Series.Role.OVERHEAD] = verdict.overhead_pct
    return {
        (role, metric): value
        for role, values in by_role.items()
        for metric, value in values.items()
        if metric in METRICS
    }


def _each_round(
    rounds: list[Round], side: str, role: str, metric: str, scenario: Scenario
) -> list[float]:
    """Return the metric's value in each round that has one. `side` is "base" or "head"."""

    def value_of(by_arm: Round) -> float | None:
        figures = {str(arm): trial.metrics for arm, trial in by_arm.items()}
        subject, reference = figures.get(side, {}), figures.get(f"{side}-reference", {})
        if role != Series.Role.OVERHEAD:
            return (subject if role == Series.Role.SUBJECT else reference).get(metric)
        if metric not in subject or metric not in reference:
            return None
        offset = scenario.offset_of(metric, reference)
        return METRICS[metric].worsening_pct(reference[metric], subject[metric], offset)

    return [value for value in map(value_of, rounds) if value is not None]
