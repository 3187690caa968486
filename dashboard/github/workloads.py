"""A pull request's workloads as one sentence and one grid for each launch."""

from collections.abc import Iterable

from dashboard.models import Run
from perfci.report.grid import WorkloadResult, grid_summary
from perfci.report.summary import Summary


def launch_of(run: Run | None) -> str | None:
    return run.plan.scenario.launch if run else None


def grid_of(runs: Iterable[Run]) -> Summary | None:
    """Return None until all of one launch's runs have ended, which they do together."""
    in_order = sorted(runs, key=lambda run: run.pk)
    if any(run.state in Run.UNFINISHED for run in in_order):
        return None
    return grid_summary([WorkloadResult(run.plan, run.result) for run in in_order])
