"""Which metrics a page shows unasked, and how their stored values become changes."""

from collections.abc import Sequence

from dashboard.models import Project
from perfci.metrics import GPU_UTILIZATION, STEP_GAP
from perfci.suite.model import DEFAULT_WATCH, Scenario

THROUGHPUT = "output_tokens_per_s"


def shown_metrics(watched: Sequence[str] = DEFAULT_WATCH) -> tuple[str, ...]:
    """Those that are watched, and the two that tell whether the device waits for the host."""
    return tuple(dict.fromkeys([*watched, GPU_UTILIZATION, STEP_GAP]))


def scenario_named(project: Project, name: str) -> Scenario:
    """One that was imported, or has left the suite, has the default settings."""
    return project.suite.scenarios.get(name) or Scenario(name=name, subject="")
