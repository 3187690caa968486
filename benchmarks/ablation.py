"""Turn each correction of the statistics off in turn, and show what gets worse without it.

    python -m benchmarks.ablation [--only PART] [--size 1] [--shared DATA]

Every row of a part sees the same simulated trials, so a row that equals the first moved nothing.
DATA holds data/series/labelled.jsonl and tools/score.py. At size 1 it takes about ten minutes.
"""

import argparse
import importlib
import math
import resource
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from unittest import mock

import numpy as np

from benchmarks import suspicions
from perfci.investigation.model import Question
from perfci.stats.history.change_points import find_change_points
from perfci.suite.model import DEFAULT_WATCH
from tests.support.simulated_trials import TPOT, History, Noise, judged_to_the_end, plan_of

NEVER = 10**9


def change_points(given):
    sys.path.insert(0, str(given.shared / "tools"))
    sys.dont_write_bytecode = True
    score, path = importlib.import_module("score"), given.shared / "data/series/labelled.jsonl"
    found = {
        row["id"]: [each.index for each in find_change_points(row["values"])]
        for row in score.read_rows(path)
    }
    rng, count = np.random.default_rng(0), math.ceil(100 * given.size)
    quiet = {
        "noise grows": lambda: 100 + rng.normal(size=70) * np.repeat([0.2, 4], [40, 30]),
        "two values": lambda: 3.0 + (rng.random(70) < 0.1),
    }
    return {"F1": score.tally(score.read_labelled(path), found).f1} | {
        f"false changes, {name}": sum(len(find_change_points(draw())) for _ in range(count))
        for name, draw in quiet.items()
    }


def tracking(given):
    suspicions.RANDOM, count = np.random.default_rng(0), math.ceil(10 * given.size)
    quiet = [suspicions.measure([100] * 100, "auto", 0.05) for _ in range(count)]
    figures = {
        "quiet: suspicions": fmean(len(list(suspicions.replay(each))) for each in quiet),
        "rounds": fmean(len(point) for points in quiet for point in points),
    }
    for name, levels in suspicions.SLOWDOWNS.items():
        first = levels.index(next(level for level in levels if level > 100))
        raised = (
            suspicions.replay(suspicions.measure(levels, "auto"), start=first)
            for _ in range(3 * count)
        )
        figures[name] = fmean(next(each, (len(levels),))[0] - first for each in raised)
    return figures


def verdicts(given):
    def known(noise_pct, outlier_pct=0):
        return {
            "known_noise_pct": dict.fromkeys(DEFAULT_WATCH, noise_pct),
            "known_outlier_pct": dict.fromkeys(DEFAULT_WATCH, outlier_pct),
        }

    third = {"slower_pct": 30, "slower_share": 1 / 3}
    cases = {
        "no change": ("unchanged", Noise(1, "outliers"), {}),
        "known": ("unchanged", Noise(1, "outliers"), known(1, 5)),
        "overstated": ("unchanged", Noise(1), known(8)),
        "2.7%": ("regressed", Noise(1, "outliers"), {"slower_pct": 2.7}),
        "2.7%, known": ("regressed", Noise(1, "outliers"), {"slower_pct": 2.7} | known(1, 5)),
        "2.7%, drift": ("regressed", Noise(1), {"slower_pct": 2.7, "drift_pct": 1}),
        "a third slow": ("regressed", Noise(1), third),
        "a third slow, known": ("regressed", Noise(1), third | known(1)),
        "2%, missed": ("unchanged", Noise(1), {"slower_pct": 2}),
        "noisy, false": ("regressed", Noise(4), {"max_rounds": 8}),
        "understated, false": ("regressed", Noise(4), known(2) | {"max_rounds": 8}),
    }
    figures = {}
    for name, (right, noise, options) in cases.items():
        seeds = map(np.random.default_rng, range(math.ceil(100 * given.size)))
        ends = [judged_to_the_end(rng, noise, **options) for rng in seeds]
        share, rounds = fmean(e.outcome == right for e in ends), fmean(e.rounds for e in ends)
        figures[name] = f"{share:.0%} in {rounds:.1f}"
    return figures


def searches(given):
    cases = {
        "7%, outliers": ([7], {"noise": Noise(1, "outliers")}),
        "7% and 4%": ([7, 4], {}),
        "2.7%": ([2.7], {"moved": (TPOT,)}),
    }
    figures = {}
    for name, (sizes_pct, options) in cases.items():
        right, trials = [], []
        for seed in range(math.ceil(30 * given.size)):
            planted = np.random.default_rng(seed).choice(range(1, 65), len(sizes_pct), False)
            history = History(65, dict(zip(planted, sizes_pct, strict=True)), seed=seed, **options)
            step = history.investigate(Question(kind="regression", template=plan_of()))
            guilty = {history.commits[at] for at in planted}
            right.append({finding.culprit for finding in step.findings} == guilty)
            trials.append(history.trials)
        figures[name] = f"{fmean(right):.0%} in {fmean(trials):.0f}"
    return figures


# By part: each constant, and the value that turns its correction off.
CORRECTIONS = {
    change_points: {
        "NOISY_FACTOR": 1,
        "LEAST_EVIDENCE": 3.1,
        "VISIBLE_PCT": 0.05,
        "LEAST_CONTRAST": 0.1,
        "LEAST_EXCURSION": 0,
    },
    tracking: {
        "PRIOR_WEIGHT": 1,
        "GRADUAL_CHANCE": 1e-300,
        "DOUBT_ERRORS": NEVER,
        "WORTH_A_LOOK": 1,
    },
    verdicts: {
        "MISS_SPENDING_POWER": 1,
        "MISSED_GAIN_RATE": 0,
        "TRUST_TO_ALARM": 1,
        "TRUST_TO_RULE_OUT": 1,
        "STANDARD_ERRORS_AT_HORIZON": NEVER,
        "QUIETER_SHARE": 0,
        "SMALL_SAMPLE_ALLOWANCE": 0,
        "ROUNDS_PER_OUTLIER": 0,
        "LEAST_EXCESS_AT_BASE": 0,
        "DECISIVE_COUNT": NEVER,
    },
    searches: {
        "LEAST_SEPARATION": NEVER,
        "MAX_LOOKS": 1,
        "CLEAR_SHARE": NEVER,
        "WRONG_TURNS": 0,
    },
}


def measured_with(part, given, constants):
    packages = ("perfci.stats", "perfci.analysis", "perfci.investigation")
    modules = [module for name, module in sys.modules.items() if name.startswith(packages)]
    with ExitStack() as patches:
        for name, value in constants.items():
            holders = [module for module in modules if hasattr(module, name)]
            if not holders:
                sys.exit(f"No module has {name}. Take it out of CORRECTIONS.")
            for module in holders:
                patches.enter_context(mock.patch.object(module, name, value))
        figures = part(given).items()
    return "; ".join(f"{k}: {v:.3g}" if isinstance(v, float) else f"{k}: {v}" for k, v in figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.ablation", description=__doc__)
    parser.add_argument("--only", choices=[part.__name__ for part in CORRECTIONS])
    parser.add_argument("--size", type=float, default=1, help="scales the number of simulations")
    parser.add_argument("--shared", type=Path, default=Path(__file__).parents[2] / "shared")
    given = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_CPU, (3600, 3600))
    resource.setrlimit(resource.RLIMIT_DATA, (2**32, 2**32))
    for part, corrections in CORRECTIONS.items():
        if given.only in (None, part.__name__):
            print(f"{part.__name__:30}{measured_with(part, given, {})}", flush=True)
            for name, value in corrections.items():
                print(f"  {name:28}{measured_with(part, given, {name: value})}", flush=True)
