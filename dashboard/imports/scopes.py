"""How an imported scenario is judged."""

from dashboard.alerts.scope import Scope
from dashboard.models import Project, Series, Testbed
from perfci.formats.placing import IMPORTED
from perfci.metrics import METRICS
from perfci.suite.model import DEFAULT_WATCH, Scenario
from perfci.wire.results import Plan

# Files hold whichever figures their tool gives. Tails are too noisy to judge with no second look.
_STEADY = {*DEFAULT_WATCH, *(name for name in METRICS if name.endswith(("_mean_ms", "_p50_ms")))}
_STEADY |= {"requests_per_s"}


def scope_of(project: Project, name: str, fingerprint: str, testbed: Testbed) -> Scope:
    """By the suite's scenario of that name, if it has one. No worker is ever given its plan."""
    own = project.series.filter(scenario=name, fingerprint=fingerprint, testbed=testbed)
    present = set(own.filter(role=Series.Role.SUBJECT).values_list("metric", flat=True))
    known = project.suite.scenarios.get(name)
    watched = set(known.watch) if known else set()
    watch = (present & watched) or (present & _STEADY) or present
    scenario = (known or Scenario(name=name, subject=IMPORTED)).model_copy(
        update={"watch": tuple(metric for metric in METRICS if metric in watch) or DEFAULT_WATCH}
    )
    template = Plan(kind="compare", repo=None, scenario=scenario, targets={}, head="")
    return Scope(project, fingerprint, testbed, template, is_current=False)
