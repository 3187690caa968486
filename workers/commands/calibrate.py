from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from perfci.commands.output import print_json
from perfci.errors import EXIT_NO_VERDICT
from workers.commands.options import commit_option, measuring_options

if TYPE_CHECKING:
    from perfci.analysis.workload_length import Requests
    from perfci.wire.results import Trial
    from workers.standalone.runner import Standalone


@click.command("calibrate")
@commit_option
@click.option("--rounds", type=click.IntRange(5, 200), default=12, show_default=True)
@measuring_options
def command(host: "Standalone", commit: str | None, rounds: int, as_json: bool) -> None:
    """Compare a commit with itself, to learn this testbed's noise and how long to measure."""
    from perfci.analysis.calibration import calibrate, calibration_plan
    from perfci.commands.terminal import print_lines, print_table
    from perfci.report.noise import noise_summary
    from perfci.wording.findings import failure_sentence

    head, found = host.commit(commit), []
    plans = [calibration_plan(host.plan("compare", each, head), rounds) for each in host.scenarios]
    for scenario, ran in zip(host.scenarios, host.run_all(plans), strict=True):
        if ran.is_left_out:
            continue
        plan, result, folder = ran.plan, ran.result, ran.files
        about = scenario.model_dump(include={"name", "simulated"})
        if failure := result.failure:
            print_lines(
                [failure_sentence(plan, failure), *failure.log_tail.splitlines()], to_stderr=True
            )
            found.append(about | {"failure": failure.model_dump(mode="json"), "metrics": {}})
            continue
        calibration = calibrate(scenario, result.trials, partial(_requests_of, folder))
        summary = noise_summary(scenario, calibration, host.placement.testbed)
        name = [scenario.name] if len(plans) > 1 else []
        print_lines(["", *name, summary.headline], to_stderr=as_json)
        print_table(summary.table, to_stderr=as_json)
        print_lines(summary.sentences, to_stderr=as_json)
        found.append(about | calibration.model_dump(mode="json"))
    if as_json:
        print_json({"testbed": host.placement.testbed.name, "scenarios": found})
    if any("failure" in each for each in found):
        raise SystemExit(EXIT_NO_VERDICT)


def _requests_of(folder: Path, trial: "Trial") -> "Requests":
    import numpy as np

    from workers.runner.trials import SAMPLES_NAME

    with np.load(folder / f"{trial.round}-{trial.arm}" / SAMPLES_NAME) as samples:
        return dict(samples)
