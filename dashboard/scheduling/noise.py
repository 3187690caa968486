"""What a scenario's history knows of its noise, for the plans of compare runs."""

from django.db.models import Max, QuerySet

from dashboard.models import Project, Series, Testbed
from perfci.analysis.history import resolution_pct
from perfci.metrics import METRICS, with_parts
from perfci.suite.fingerprint import fingerprint
from perfci.suite.model import Scenario


def known_noise(
    project: Project, scenario: Scenario, testbed: Testbed | None = None
) -> dict[str, dict[str, float]]:
    """Fields of a Plan. With no testbed they are the noisiest one's, since any may take the run."""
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


def limits_of_resolution(project: Project) -> list[str]:
    """Return a sentence for each watched metric whose testbed is too noisy for its threshold."""
    suite, sentences = project.suite, []
    known = project.series.filter(role=Series.Role.SUBJECT, noise_pct__isnull=False)
    columns = ("scenario", "fingerprint", "metric", "testbed__name", "noise_pct")
    for name, measured, metric, testbed, noise_pct in known.order_by("pk").values_list(*columns):
        scenario = suite.scenarios.get(name)
        if scenario is None or metric not in scenario.watch:
            continue
        asked_pct = scenario.min_effect_pct_of(metric)
        resolved_pct = resolution_pct(noise_pct or 0, asked_pct, scenario.max_rounds)
        if resolved_pct > asked_pct and measured == fingerprint(scenario, suite.targets):
            sentences.append(
                f"In {name} on {testbed}, {METRICS[metric].label} varies by {noise_pct:.1f}% "
                f"between launches, so only changes of about {resolved_pct:g}% or more are "
                f"pursued, where the suite asks for {asked_pct:g}%."
            )
    return sentences
