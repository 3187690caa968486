"""Error rates and rounds of `judge`, on simulated trials: python -m benchmarks.verdicts

The part "real" draws its trials from real GPUs' nights. It needs tools/real_noise.py and
data/series/nightly-gpu.jsonl in the folder --shared, which are not in this repository.
"""

import argparse
import importlib
import json
import math
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import fmean
from unittest import mock

import numpy as np

from perfci.analysis.history import SeriesHistory
from perfci.metrics import METRICS, STEP_GAP
from perfci.stats import judge
from perfci.suite.model import DEFAULT_WATCH
from tests.support.simulated_trials import Noise, judged_to_the_end


def known(*noise_pct):
    return {"known_noise_pct": dict(zip(DEFAULT_WATCH, noise_pct * 4, strict=False))}


def report(label, outcome, runs, noise, **options):
    rng = np.random.default_rng(list(label.encode()))
    ends = [judged_to_the_end(rng, noise, **options) for _ in range(runs)]
    rounds = fmean(end.rounds for end in ends)
    shares = []
    for each in outcome.split():
        share = fmean(end.outcome == each for end in ends)
        shares.append(f"{each:10}{share:8.2%} ±{math.sqrt(share * (1 - share) / runs):.2%}")
    print(f"{label:64}{', '.join(shares)}{rounds:7.2f} rounds", flush=True)


def power(runs):
    for kind in ("normal", "outliers"):
        for history, options in (("", {}), (", known", known(1))):
            for slower_pct, outcome in ((2.7, "regressed"), (20, "regressed"), (0, "unchanged")):
                label = f"{slower_pct}% slower, 1% {kind} noise{history}"
                report(label, outcome, runs, Noise(1, kind), slower_pct=slower_pct, **options)
    for history, options in (("", {}), (", known", known(1))):
        label = f"2% slower, 1% normal noise{history}"
        report(label, "unchanged", runs, Noise(1), slower_pct=2, **options)
    report(
        "2.7% slower, 1% noise and 1% of shared drift",
        "regressed",
        runs,
        Noise(1),
        slower_pct=2.7,
        drift_pct=1,
    )
    report("7% slower, 0.3% normal noise", "regressed", runs, Noise(0.3), slower_pct=7)
    report(
        "0% slower, TTFT at 5% noise, the suite's defaults",
        "unchanged",
        runs,
        Noise((4.9, 4.9, 1.1, 1.1), "outliers"),
        min_effect_pct={"ttft_mean_ms": 10, "ttft_p90_ms": 10},
    )


def slow_launches(runs):
    third = {"slower_pct": 30, "slower_share": 1 / 3}
    cases = {
        "a third of head's launches 30% slower": third,
        "the same, with one metric": third | {"metrics": DEFAULT_WATCH[:1]},
        "the same, with four and known noise": third | known(1),
        "half of head's launches 20% slower": {"slower_pct": 20, "slower_share": 0.5},
    }
    for label, options in cases.items():
        report(f"{label}, 1% noise", "unchanged regressed", runs, Noise(1), **options)


def busy_host(runs):
    """A gap that grows from 4.5 to 6.6 ms, on a host whose load moves all else by 8%."""
    rng, decided = np.random.default_rng(0), Counter()
    for _ in range(runs):
        load = rng.normal(0, 0.12, 30)
        base, head = (
            {STEP_GAP: gap_ms * np.exp(load + rng.normal(0, 0.08, 30))}
            | {metric: np.exp(rng.normal(0, 0.08, 30)) for metric in DEFAULT_WATCH}
            for gap_ms in (4.5, 6.6)
        )
        for rounds in range(1, 31):
            so_far = ({metric: side[metric][:rounds] for metric in side} for side in (base, head))
            if judge(*so_far).outcome == "regressed":
                decided[rounds] += 1
                break
    within = {most: sum(decided[n] for n in range(most + 1)) / runs for most in (5, 8, 12)}
    print(
        "a longer gap on a busy host:", *(f"{s:.0%} within {n} rounds;" for n, s in within.items())
    )


def real(runs):
    """`runs` is ignored: the figures are the tool's own, and then the same with history's help."""
    if not (arguments.shared / "tools/real_noise.py").is_file():
        print(f"Real noise skipped: {arguments.shared} does not hold it.")
        return
    sys.path.insert(0, str(arguments.shared / "tools"))
    sys.dont_write_bytecode = True
    tool = importlib.import_module("real_noise")
    lines = (arguments.shared / "data/series/nightly-gpu.jsonl").read_text().splitlines()
    nights = [json.loads(line)["nights"] for line in lines]
    rng = np.random.default_rng(0)
    for slower_pct in (0, 2.7):
        rates = tool.rates([tool.residuals(each) for each in nights], slower_pct, 60, rng)
        print(f"{slower_pct}% slower, real noise: {rates}", flush=True)
    for slower_pct in (0, 2.7):
        by_series = []
        for each in nights:
            with mock.patch.object(tool, "judge", partial(judge, **_learned(each, tool.METRICS))):
                by_series.append(tool.rates([tool.residuals(each)], slower_pct, 60, rng))
        rates = {key: round(fmean(each[key] for each in by_series), 3) for key in by_series[0]}
        print(f"{slower_pct}% slower, real noise that history knows: {rates}", flush=True)


def _learned(nights, metrics):
    reviews = {
        m: SeriesHistory({at: [runs[0][m]] for at, runs in enumerate(nights)}, METRICS[m], 2)
        for m in metrics
    }
    return {
        "known_noise_pct": {metric: each.known_noise_pct for metric, each in reviews.items()},
        "known_outlier_pct": {metric: each.outlier_pct for metric, each in reviews.items()},
    }


def false_alarms(runs):
    for kind in ("normal", "heavy", "outliers"):
        for noise_pct in (0.5, 1, 2, 5):
            report(
                f"no change, {noise_pct}% {kind} noise", "regressed", runs, Noise(noise_pct, kind)
            )


def stress(runs):
    loud = Noise(20, correlation=0)
    cases = {
        "20% noise, independent metrics": (loud, {}),
        "20% noise, 1 metric": (loud, {"metrics": ["m"]}),
        "20% noise, 12 metrics": (loud, {"metrics": [f"m{n}" for n in range(12)]}),
        **{f"20% noise, max_rounds {n}": (loud, {"max_rounds": n}) for n in (2, 3, 5, 10, 60)},
        "2% noise, known": (Noise(2), known(2)),
        "5% noise, known": (Noise(5), known(5)),
        "2% heavy noise, known": (Noise(2, "heavy"), known(2)),
        "1% noise with outliers, known": (Noise(1, "outliers"), known(1)),
        "2% noise with outliers, known": (Noise(2, "outliers"), known(2)),
        "2% noise with outliers, known, max_rounds 3": (
            Noise(2, "outliers"),
            known(2) | {"max_rounds": 3},
        ),
        "3% noise, known as 2%": (Noise(3), known(2)),
        "3% noise, one metric's known as 2%": (Noise(3), known(2, 3, 3, 3)),
        "2% noise, known as 1%": (Noise(2), known(1)),
        "1% noise known, but 2% in one metric": (Noise((2, 1, 1, 1)), known(1)),
        "5% noise, known as 2.5%": (Noise(5), known(2.5)),
        "5% noise, one metric's known as 2.5%": (Noise(5), known(2.5, 5, 5, 5)),
        "5% noise, 1 metric, known as 2.5%": (
            Noise(5),
            known(2.5) | {"metrics": DEFAULT_WATCH[:1]},
        ),
    }
    for label, (noise, options) in cases.items():
        report(f"no change, {label}", "regressed", runs, noise, **options)


PARTS = {
    "real": real,
    "power": power,
    "slow-launches": slow_launches,
    "busy-host": busy_host,
    "false-alarms": false_alarms,
    "stress": stress,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300, help="simulated runs for each line")
    parser.add_argument("--only", choices=PARTS, action="append", help="repeatable")
    parser.add_argument("--shared", type=Path, default=Path(__file__).parents[2] / "shared")
    arguments = parser.parse_args()
    for name in arguments.only or PARTS:
        PARTS[name](arguments.runs)
