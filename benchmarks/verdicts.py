"""Error rates and rounds of `judge`, on simulated trials: python -m benchmarks.verdicts"""

import argparse
import math
from statistics import fmean

import numpy as np

from perfci.suite.model import DEFAULT_WATCH
from tests.support.simulated_trials import Noise, judged_to_the_end


def known(*noise_pct):
    return {"known_noise_pct": dict(zip(DEFAULT_WATCH, noise_pct * 4, strict=False))}


def report(label, outcome, runs, noise, **options):
    rng = np.random.default_rng(list(label.encode()))
    ends = [judged_to_the_end(rng, noise, **options) for _ in range(runs)]
    share = fmean(end.outcome == outcome for end in ends)
    error = math.sqrt(share * (1 - share) / runs)
    rounds = fmean(end.rounds for end in ends)
    print(f"{label:58}{outcome:10}{share:8.2%} ±{error:.2%}{rounds:7.2f} rounds", flush=True)


def power(runs):
    for kind in ("normal", "wild"):
        for history, options in (("", {}), (", known", known(1))):
            for slower_pct, outcome in ((2.7, "regressed"), (20, "regressed"), (0, "unchanged")):
                label = f"{slower_pct}% slower, 1% {kind} noise{history}"
                report(label, outcome, runs, Noise(1, kind), slower_pct=slower_pct, **options)
    for history, options in (("", {}), (", known", known(1))):
        label = f"2% slower, 1% normal noise{history}"
        report(label, "unchanged", runs, Noise(1), slower_pct=2, **options)
    label = "half of head's launches 20% slower, 1% normal noise"
    report(label, "unchanged", runs, Noise(1), slower_pct=20, slower_share=0.5)
    report(
        "0% slower, TTFT at 5% noise, the suite's defaults",
        "unchanged",
        runs,
        Noise((4.9, 4.9, 1.1, 1.1), "wild"),
        min_effect_pct={"ttft_mean_ms": 10, "ttft_p90_ms": 10},
    )


def false_alarms(runs):
    for kind in ("normal", "heavy", "wild"):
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
        "1% wild noise, known": (Noise(1, "wild"), known(1)),
        "2% wild noise, known": (Noise(2, "wild"), known(2)),
        "2% wild noise, known, max_rounds 3": (Noise(2, "wild"), known(2) | {"max_rounds": 3}),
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


PARTS = {"power": power, "false-alarms": false_alarms, "stress": stress}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3000, help="simulated runs for each line")
    parser.add_argument("--only", choices=PARTS)
    arguments = parser.parse_args()
    for name in [arguments.only] if arguments.only else PARTS:
        PARTS[name](arguments.runs)
