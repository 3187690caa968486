"""Count the standard workloads on several vLLM releases, and judge each against the one before.

Usage: python -m benchmarks.release_counts FOLDER [--environment DIR] [--chart FILE.svg] [0.N.N]...

Each release is installed and counted once, as `perfci check-upgrade` would, with nothing but
loopback. That takes about five minutes of CPU, and one environment of 10 GB. Counts are kept in
FOLDER, and all that it holds are reported. One round can only settle a change of 15% or more.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import tomllib
from itertools import pairwise
from pathlib import Path

import tomli_w
from matplotlib.figure import Figure
from packaging.version import Version as Release

from benchmarks.device_releases import ONLY_LOOPBACK, TIMEOUT_S, install
from perfci.analysis.verdicts import verdict_of
from perfci.diagnose.counts import COUNTS_NAME, WindowCounts
from perfci.diagnose.diagnosis import diagnose
from perfci.diagnose.evidence import Evidence
from perfci.metrics import INSTRUCTIONS, instructions_of, metric_named
from perfci.suite.standard import standard_tables
from perfci.wire.results import Plan, RunResult
from workers.standalone.upgrade import SCENARIO, Version, upgrade_suite

PERFCI = Path(sys.executable).with_name("perfci")
# The others watch memory or a cap as well, which would take a timed launch.
WORKLOADS = tuple(name for name, table in standard_tables().items() if "watch" not in table)
CHARTED = ("plain", "schema", "tools", "logprobs")


def count(release, environment, folder):
    if problem := install(f"vllm=={release}", environment):
        sys.exit(f"vLLM {release} {problem}")
    side = Version(str(environment))
    keys = {"model": None, "args": None, "is_simulated": True, "can_count": True}
    tables = tomllib.loads(upgrade_suite(side, side, workloads=WORKLOADS, **keys))
    del tables["scenarios"][SCENARIO]["reference"], tables["targets"]["old"]
    with tempfile.TemporaryDirectory() as temp:
        Path(temp, "perfci.toml").write_text(tomli_w.dumps(tables))
        argv = [*ONLY_LOOPBACK, PERFCI, "run", temp, "--gpus", "none", "--json"]
        answer = subprocess.run(argv, stdout=subprocess.PIPE, timeout=TIMEOUT_S).stdout
    shutil.copytree(Path(json.loads(answer)["scenarios"][0]["files"][0]).parent, folder / release)


def trial_in(folder):
    trials = RunResult.model_validate_json((folder / "result.json").read_text()).trials
    return trials[0] if trials else None


def regression_between(old, new):
    """Return what a comparison says after one round of these two, if that is "regressed"."""
    sides = {"base": trial_in(old), "head": trial_in(new)}
    if not all(sides.values()):
        return None
    plan = Plan.model_validate_json((new / "plan.json").read_text())
    trials = [t.model_copy(update={"arm": arm, "arms": tuple(sides)}) for arm, t in sides.items()]
    verdict = verdict_of(plan.model_copy(update={"kind": "compare", "base": "old"}), trials)
    worse = {name: c.change_pct for name, c in verdict.metrics.items() if c.outcome == "regressed"}
    if not worse:
        return None
    counts = (WindowCounts.load(each / "0-head" / COUNTS_NAME) for each in (old, new))
    causes = diagnose(*(Evidence(counts=each) for each in counts)).causes
    metric = max(worse, key=worse.get)
    return f"{metric_named(metric).label} {worse[metric]:+.0f}%", causes[
        0
    ].summary if causes else ""


def draw(releases, path):
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    names = [each.name for each in releases]
    roles = {"api_server": "API server", "engine_core": "Engine core"}
    for axes, (role, title) in zip(figure.subplots(1, 2), roles.items(), strict=True):
        for workload in CHARTED:
            trials = [trial_in(each / workload) for each in releases]
            values = [t.metrics[instructions_of(role)] / 1000 if t else None for t in trials]
            axes.plot(names, values, marker="o", markersize=4, label=workload)
        axes.set(title=title, xlabel="vLLM release, on the simulated device", ylim=(0, None))
        axes.tick_params(axis="x", labelrotation=45)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("thousand instructions a token")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right", frameon=False)
    figure.savefig(path, dpi=110, metadata={"Date": None} if path.suffix == ".svg" else None)


def report(releases):
    print("thousand instructions for each token:", *(each.name for each in releases))
    for workload in WORKLOADS:
        trials = [trial_in(each / workload) for each in releases]
        cells = (f"{t.metrics[INSTRUCTIONS] / 1000:7.0f}" if t else "      -" for t in trials)
        print(f"{workload:14}", *cells)
    for old, new in pairwise(releases):
        for workload in WORKLOADS:
            if found := regression_between(old / workload, new / workload):
                print(f"| {old.name}, {new.name} | {workload} | {' | '.join(found)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("releases", nargs="*")
    parser.add_argument("--environment", type=Path, help="one to upgrade, and to leave in place")
    parser.add_argument("--chart", type=Path)
    options = parser.parse_intermixed_args()
    options.folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as temp:
        for release in options.releases:
            if not (options.folder / release).exists():
                count(release, options.environment or Path(temp, "env"), options.folder)
    releases = sorted(options.folder.iterdir(), key=lambda each: Release(each.name))
    report(releases)
    if options.chart:
        draw(releases, options.chart)


if __name__ == "__main__":
    main()
