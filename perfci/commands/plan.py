from dataclasses import asdict
from pathlib import Path

import click

from perfci.commands.output import json_option, print_json

_COUNT = click.IntRange(0, 100_000)


@click.command("plan")
@click.argument("path", metavar="SUITE", type=click.Path(path_type=Path))
@click.option(
    "--trial-s",
    type=click.IntRange(1, 86_400),
    default=180,
    show_default=True,
    help="How long one trial takes, its launch included.",
)
@click.option("--pushes", type=_COUNT, default=5, show_default=True, help="Commits a day.")
@click.option("--pull-requests", type=_COUNT, default=5, show_default=True, help="Checks a day.")
@json_option
def command(path: Path, trial_s: int, pushes: int, pull_requests: int, as_json: bool) -> None:
    """Check a suite, and estimate what it will cost in GPU-hours."""
    from perfci.analysis.costs import Habits, cost_of
    from perfci.commands.terminal import print_table
    from perfci.suite.reader import read_suite

    suite = read_suite(path)
    costs = {
        name: asdict(cost_of(scenario, Habits(trial_s, pushes, pull_requests)))
        for name, scenario in suite.scenarios.items()
    }
    daily = sum(cost["daily_gpu_hours"] for cost in costs.values())
    if as_json:
        scenarios = [{"name": name, **cost} for name, cost in costs.items()]
        print_json({"daily_gpu_hours": daily, "scenarios": scenarios})
        return
    click.echo("Estimated GPU-hours:")
    header = ("scenario", "GPUs", "tracking a commit", "a usual comparison", "the longest", "a day")
    rows = [(name, *(f"{round(n, 2):g}" for n in cost.values())) for name, cost in costs.items()]
    print_table([header, *rows])
    budget = suite.project and suite.project.daily_gpu_hours
    against = f", against a budget of {budget:g}" if budget else ""
    click.echo(
        f"About {daily:.1f} GPU-hours a day{against}. This assumes {pushes} commits and "
        f"{pull_requests} pull-request checks a day, trials of {trial_s} s and typical noise, and "
        "leaves out investigations. `perfci calibrate` measures your own trials and noise."
    )
