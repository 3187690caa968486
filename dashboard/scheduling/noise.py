"""What a scenario's history knows of its noise, for the plans of compare runs."""

from django.db.models import Max, QuerySet

from dashboard.models import Project, Series, Testbed
from perfci.metrics import with_parts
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
