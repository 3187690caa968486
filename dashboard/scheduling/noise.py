"""A scenario's noise, as its history shows it: for compare runs' plans and the project's page."""

from datetime import datetime
from functools import lru_cache

from django.db.models import Max, QuerySet

from dashboard.models import Project, Series, Testbed
from perfci.analysis.history import SeriesHistory
from perfci.metrics import METRICS, with_parts
from perfci.stats.history.model import WINDOW
from perfci.suite.fingerprint import fingerprint
from perfci.suite.model import Scenario


def known_noise(
    project: Project, scenario: Scenario, testbed: Testbed | None = None
) -> dict[str, dict[str, float]]:
    """Return a Plan's noise fields. With no testbed, use the noisiest: any may take the run."""
    measured = fingerprint(scenario, project.suite.targets)
    series = project.series.filter(scenario=scenario.name, fingerprint=measured)
    return noise_of(series.filter(testbed=testbed) if testbed else series, scenario)


def noise_of(series: QuerySet[Series], scenario: Scenario) -> dict[str, dict[str, float]]:
    watched = series.filter(role=Series.Role.SUBJECT, metric__in=with_parts(scenario.watch))
    rows = watched.values_list("metric").annotate(Max("noise_pct"), Max("outlier_pct"))
    return {
        "known_noise_pct": {metric: pct for metric, pct, _ in rows if pct},
        "known_outlier_pct": {metric: pct for metric, _, pct in rows if pct is not None},
    }


def history_of(series: Series, scenario: Scenario, newest: int | None = None) -> SeriesHistory:
    """Return the model of a series' points on the branch, or of only the `newest` of them."""
    rows = series.on_branch().reverse().values_list("commit__position", "rounds", "value")[:newest]
    return SeriesHistory(
        {position or 0: rounds or [value] for position, rounds, value in reversed(list(rows))},
        METRICS[series.metric],
        scenario.min_effect_pct_of(series.metric),
        scenario.max_rounds,
        is_overhead=series.role == Series.Role.OVERHEAD,
        offset=_offset_of(series, scenario),
        workloads=scenario.workloads_in_launch,
    )


def _offset_of(series: Series, scenario: Scenario) -> float:
    """A counted gap takes the size of a step from the other figures of its newest commit."""
    metric = METRICS[series.metric]
    newest = series.on_branch().last() if metric.is_gap and metric.is_counted else None
    if newest is None:
        return scenario.offset_of(metric.name)
    beside = newest.commit.points.filter(
        series__scenario=series.scenario,
        series__fingerprint=series.fingerprint,
        series__testbed=series.testbed_id,
        series__role=series.role,
    )
    return scenario.offset_of(metric.name, dict(beside.values_list("series__metric", "value")))


def limits_of_resolution(project: Project) -> list[str]:
    """Return a sentence for each judged series whose noise has raised its threshold."""
    sentences = []
    judged = project.series.exclude(role=Series.Role.REFERENCE).defer("change_points")
    watched = {name: with_parts(each.watch) for name, each in project.suite.scenarios.items()}
    judged = judged.filter(metric__in={metric for each in watched.values() for metric in each})
    for series in judged.prefetch_related("testbed").order_by("pk"):
        name, metric = series.scenario, series.metric
        if series.fingerprint != project.fingerprint_of(name) or metric not in watched[name]:
            continue
        asked_pct = project.suite.scenarios[name].min_effect_pct_of(metric)
        max_rounds = project.suite.scenarios[name].max_rounds
        resolved_pct = _resolution_pct(series.pk, (series.updated_at, asked_pct, max_rounds))
        if resolved_pct > asked_pct:
            of = "the overhead in " if series.role == Series.Role.OVERHEAD else ""
            amount = f"by {series.noise_pct:.1f}%" if series.noise_pct else "too much"
            sentences.append(
                f"In {name} on {series.testbed.name}, {of}{METRICS[metric].label} varies {amount} "
                f"between launches, so only changes of about {resolved_pct:g}% or more are "
                f"pursued, where the suite asks for {asked_pct:g}%."
            )
    return sentences


@lru_cache(maxsize=10_000)
def _resolution_pct(series_id: int, revision: tuple[datetime, float, int]) -> float:
    """An open page asks every few seconds, so a series is fitted once for each `revision`."""
    series = Series.objects.filter(pk=series_id).select_related("project").first()
    scenario = series.project.suite.scenarios.get(series.scenario) if series else None
    if series is None or scenario is None:
        # It was removed while the page was being made.
        return 0
    # Noise is estimated from the last window of points, so older ones need not be read.
    history = history_of(series, scenario, newest=2 * WINDOW)
    return history.resolution_pct if history.commits else 0
