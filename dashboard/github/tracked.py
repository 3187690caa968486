"""What the branch's history adds to a pull request's runs."""

from django.db.models import Max

from dashboard.models import Project, Series
from perfci.suite.fingerprint import fingerprint
from perfci.suite.model import Scenario


def known_noise_pct(project: Project, scenario: Scenario) -> dict[str, float]:
    """The noisiest testbed's, since any may take the run."""
    series = project.series.filter(
        scenario=scenario.name,
        fingerprint=fingerprint(scenario, project.suite.targets),
        role=Series.Role.SUBJECT,
        metric__in=scenario.watch,
        noise_pct__gt=0,
    )
    return dict(series.values_list("metric").annotate(Max("noise_pct")))
