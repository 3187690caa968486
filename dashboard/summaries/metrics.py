"""Which scenarios and metrics a page shows by default, in what order, and where they came from."""

import re
from collections.abc import Callable, Sequence
from typing import Literal

from dashboard.models import Project
from perfci.formats.placing import IMPORTED
from perfci.metrics import GPU_UTILIZATION, STEP_GAP, with_parts
from perfci.suite.model import DEFAULT_WATCH, Scenario

THROUGHPUT = "output_tokens_per_s"

FigureSource = Literal["suite", "earlier_suite", "imported"]


def source_of(project: Project, scenario: str, fingerprint: str) -> FigureSource:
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


def natural_key(name: str) -> str:
    """Order numbers by their value, so that a sweep's chat-c8 comes before chat-c16."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), name)
