"""Which scenarios and metrics a page shows unasked, in what order, and where they came from."""

from collections.abc import Callable, Sequence
from typing import Literal

from dashboard.models import Project
from dashboard.summaries.names import natural_key
from perfci.formats.placing import IMPORTED
from perfci.metrics import GPU_UTILIZATION, STEP_GAP, with_parts
from perfci.suite.model import DEFAULT_WATCH, Scenario

THROUGHPUT = "output_tokens_per_s"

Source = Literal["suite", "earlier_suite", "imported"]


def source_of(project: Project, scenario: str, fingerprint: str) -> Source:
    if fingerprint == IMPORTED:
        return "imported"
    return "suite" if fingerprint == project.fingerprint_of(scenario) else "earlier_suite"


def shown_metrics(watched: Sequence[str] = DEFAULT_WATCH) -> tuple[str, ...]:
    """Return the watched metrics, and the two that tell whether the device waits for the host."""
    return tuple(dict.fromkeys([*with_parts(watched), GPU_UTILIZATION, STEP_GAP]))


def scenario_named(project: Project, name: str) -> Scenario:
    """A scenario that was imported, or has left the suite, has the default settings."""
    return project.suite.scenarios.get(name) or Scenario(name=name, subject="")


def scenario_order(project: Project) -> Callable[[str], tuple[str, int]]:
    """Return a key that sorts by name, but keeps a launch's workloads as they are served."""
    keys = {
        name: (natural_key(each.launch), rank)
        for rank, (name, each) in enumerate(project.suite.scenarios.items())
        if each.launch
    }
    return lambda name: keys.get(name) or (natural_key(name), -1)
