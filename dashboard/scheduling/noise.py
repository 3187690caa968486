"""A scenario's noise, as its history shows it: for compare runs' plans and the project's page."""

from django.db.models import Max, QuerySet

from dashboard.models import Project, Series
from perfci.analysis.history import SeriesHistory, resolution_pct
from perfci.metrics import METRICS, with_parts
from perfci.suite.fingerprint import fingerprint
from perfci.suite.model import Scenario


def known_noise(project: Project, scenario: Scenario) -> dict[str, dict[str, float]]:
    """Return a Plan's noise fields. They are the noisiest testbed's, since any may take the run."""
    measured = fingerprint(scenario, project.suite.targets)
    return noise_of(project.series.filter(scenario=scenario.name, fingerprint=measured), scenario)


def noise_of(series: QuerySet[Series], scenario: Scenario) -> dict[str, dict[str, float]]:
    watched = series.filter(role=Series.Role.SUBJECT, metric__in=with_parts(scenario.watch))
    rows = watched.values_list("metric").annotate(Max("noise_pct"), Max("outlier_pct"))
    return {
        "known_noise_pct": {metric: pct for metric, pct, _ in rows if pct},
        "known_outlier_pct": {metric: pct for metric, _, pct in rows if pct is not None},
    }


def history_of(series: Series, scenario: Scenario) -> SeriesHistory:
    """Return the model of a series' points on the branch."""
    rows = series.on_branch().values_list("commit__position", "rounds", "value")
    return SeriesHistory(
        {position or 0: rounds or [value] for position, rounds, value in rows},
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
    beside = newest.commit.points.filter(series__in=Series.beside(series).filter(role=series.role))
    return scenario.offset_of(metric.name, dict(beside.values_list("series__metric", "value")))


def limits_of_resolution(project: Project) -> list[str]:
    """Return a sentence for each judged series whose noise has raised its threshold."""
    sentences = []
    noisy = project.series.exclude(role=Series.Role.REFERENCE).filter(estimated_noise_pct__gt=0)
    for series in noisy.defer("change_points").select_related("testbed").order_by("pk"):
        name, metric = series.scenario, METRICS[series.metric]
        if series.fingerprint != project.fingerprint_of(name) or metric.in_points:
            continue
        scenario, noise_pct = project.suite.scenarios[name], series.estimated_noise_pct or 0
        asked_pct = scenario.min_effect_pct_of(metric.name)
        resolved_pct = resolution_pct(noise_pct, asked_pct, scenario.max_rounds)
        if resolved_pct > asked_pct and metric.name in with_parts(scenario.watch):
            of = "the overhead in " if series.role == Series.Role.OVERHEAD else ""
            sentences.append(
                f"In {name} on {series.testbed.name}, {of}{metric.label} varies by "
                f"{noise_pct:.1f}% between launches, so only changes of about {resolved_pct:g}% or "
                f"more are pursued, where the suite asks for {asked_pct:g}%."
            )
    return sentences
