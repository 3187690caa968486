from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from perfci.commands.output import json_option, print_json
from perfci.errors import BadInput, PerfciError

if TYPE_CHECKING:
    from perfci.analysis.costs import Cost, CostAssumptions
    from perfci.suite.model import Suite

_COUNT = click.IntRange(0, 100_000)
_MEASURED = {
    "trial_s": "the length of a trial",
    "pushes_a_day": "commits a day",
    "pull_requests_a_day": "checks a day",
    "auto_rounds": "rounds for a commit",
    "compare_rounds": "rounds for a comparison",
    "noise_pct": "noise",
    "investigation_trials_a_day": "investigations",
}
STANDARD_WORKLOAD_S = 6


@click.command("plan")
@click.argument("path", metavar="SUITE", type=click.Path(path_type=Path))
@click.option(
    "--trial-s",
    type=click.IntRange(1, 86_400),
    help="How long one trial takes, its launch included.  [default: from history, or 180]",
)
@click.option("--pushes", type=_COUNT, help="Commits a day.  [default: from history, or 5]")
@click.option("--pull-requests", type=_COUNT, help="Checks a day.  [default: from history, or 5]")
@json_option
def command(
    path: Path, trial_s: int | None, pushes: int | None, pull_requests: int | None, as_json: bool
) -> None:
    """Check a suite, and estimate what it will cost in GPU-hours."""
    from perfci.analysis.costs import CostAssumptions, cost_of
    from perfci.suite.driven import undriven_pins
    from perfci.suite.reader import read_suite

    suite = read_suite(path)
    if refusal := next(undriven_pins(suite), None):
        raise BadInput(f"{path}: {refusal}")
    flags = {"trial_s": trial_s, "pushes_a_day": pushes, "pull_requests_a_day": pull_requests}
    given: dict[str, Any] = {name: value for name, value in flags.items() if value is not None}
    try:
        history = _history(suite)
    except PerfciError as error:
        click.echo(f"perfci: history is left out: {error}", err=True)
        history = {}
    # A standard workload adds a short load to a launch that is paid for already.
    shared: dict[str, dict[str, Any]] = {
        name: {
            "trial_s": STANDARD_WORKLOAD_S
            + (trial_s or CostAssumptions.trial_s) / each.workloads_in_launch
        }
        for name, each in suite.scenarios.items()
        if each.standard_workload and "trial_s" not in history.get(name, {})
    }
    assumptions = {
        name: CostAssumptions(**history.get(name, {}) | given | shared.get(name, {}))
        for name in suite.scenarios
    }
    costs = {
        name: cost_of(scenario, assumptions[name]) for name, scenario in suite.scenarios.items()
    }
    measured = {
        name: [key for key in _MEASURED if key in history.get(name, {}) and key not in given]
        for name in costs
    }
    daily = sum(cost.daily_gpu_hours for cost in costs.values())
    if as_json:
        scenarios = [
            {
                "name": name,
                **asdict(cost),
                **asdict(assumptions[name]),
                "from_history": measured[name],
            }
            for name, cost in costs.items()
        ]
        print_json({"daily_gpu_hours": daily, "scenarios": scenarios})
        return
    _print_costs(costs, assumptions)
    budget = suite.project and suite.project.daily_gpu_hours
    against = f", against a budget of {budget:g}" if budget else ""
    click.echo(f"About {daily:.1f} GPU-hours a day{against}. {_sources(measured)}")


def _history(suite: "Suite") -> dict[str, dict[str, Any]]:
    """Return each scenario's measured figures, without creating or migrating a database."""
    from dashboard.config.environment import database

    if suite.project is None:
        return {}
    settings = database()
    if settings["ENGINE"].endswith("sqlite3") and not Path(settings["NAME"]).exists():
        return {}
    from dashboard.bootstrap import explaining_database_errors, needs_migrating, read_settings

    read_settings()
    from dashboard.models import Project
    from dashboard.summaries.cost_assumptions import measured_assumptions

    with explaining_database_errors():
        if needs_migrating():
            raise PerfciError("the database is empty, or an older perfci's. Run `perfci up` first.")
        project = Project.objects.filter(name=suite.project.name).first()
        if project is None:
            return {}
        return {
            name: measured_assumptions(project, suite, scenario)
            for name, scenario in suite.scenarios.items()
        }


def _print_costs(costs: dict[str, "Cost"], assumptions: dict[str, "CostAssumptions"]) -> None:
    from perfci.commands.terminal import print_table

    header = (
        *("scenario", "GPUs", "tracking a commit", "a usual comparison", "the longest", "a day"),
        *("trial (s)", "commits a day", "checks a day"),
    )
    rows = []
    for name, cost in costs.items():
        each = assumptions[name]
        figures = (
            *asdict(cost).values(),
            each.trial_s,
            each.pushes_a_day,
            each.pull_requests_a_day,
        )
        rows.append((name, *(f"{round(figure, 2):g}" for figure in figures)))
    click.echo("Estimated GPU-hours, and what they rest on:")
    print_table([header, *rows])


def _sources(measured: dict[str, list[str]]) -> str:
    known = [key for key in _MEASURED if any(key in keys for keys in measured.values())]
    sentences = []
    if known:
        listed = ", ".join(_MEASURED[key] for key in known)
        sentences.append(f"From the project's last 30 days: {listed}.")
    if unknown := [name for name, keys in measured.items() if "trial_s" not in keys]:
        which = f" for {', '.join(unknown)}" if known else ""
        sentences.append(f"`perfci calibrate` measures trials and noise, which are assumed{which}.")
    if "investigation_trials_a_day" not in known:
        sentences.append("Investigations are left out.")
    return " ".join(sentences)
