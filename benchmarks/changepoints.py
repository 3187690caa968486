"""Change points: accuracy beside the peers, false alarms and speed.

    python benchmarks/changepoints.py [SHARED]

SHARED (default ../shared) holds data/series/labelled.jsonl, tools/score.py and tools/peers.py.
Two peers need `pip install apache-otava==0.8.0 ruptures==1.1.10`, and are skipped without it.
"""

import importlib
import itertools
import random
import sys
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np

from perfci.stats.history import change_points
from perfci.stats.history.change_points import find_change_points
from perfci.stats.history.model import Values

SHARED = Path(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parents[2] / "shared")
if not (SHARED / "tools" / "score.py").is_file():
    sys.exit(f"{SHARED} does not hold the labelled series and their tools.\n\n{__doc__}")
sys.path.insert(0, str(SHARED / "tools"))
sys.dont_write_bytecode = True
score, peers = map(importlib.import_module, ("score", "peers"))

LABELLED = score.read_labelled(SHARED / "data/series/labelled.jsonl")
VALUES = [np.array(row["values"]) for row in score.read_rows(SHARED / "data/series/labelled.jsonl")]
# Windows of one network trace, or benchmarks of one package, are alike, so they stay together.
GROUPS = np.unique(
    [one.id if one.source == "tcpd" else one.id.rpartition("/")[0] for one in LABELLED],
    return_inverse=True,
)[1]
PEERS = ("pelt-tuned", "pelt-l2-tuned", "perfherder-tuned", "otava-tuned")
GRID = {
    "VISIBLE_PCT": (0.4, 0.7, 1.2),
    "LEAST_CONTRAST": (1.5, 2.1, 3.0),
    "LEAST_EXCURSION": (4.0, 5.8, 8.0),
}


def perfci(values: Values) -> list[int]:
    return [change.index for change in find_change_points(values.tolist())]


def counts(method: Callable[[Values], list[int]]) -> Values:
    """For each series: predicted, correct, labelled and found."""
    tallies = [
        score.tally([one], {one.id: method(values)})
        for one, values in zip(LABELLED, VALUES, strict=True)
    ]
    return np.array([(t.predicted, t.correct, t.labelled, t.found) for t in tallies])


def f1(rows: Values) -> float:
    return float(score.Tally(0, *rows.sum(axis=0)).f1)


def report(name: str, rows: Values) -> None:
    sources = np.array([one.source for one in LABELLED])
    parts = ", ".join(f"{each} {f1(rows[sources == each]):.2f}" for each in np.unique(sources))
    print(f"  {name:<24} {f1(rows):.3f}  ({parts})")


def cross_validated() -> Values:
    """Score each group with the constants that do best on all the other groups."""
    tried = []
    for constants in itertools.product(*GRID.values()):
        with mock.patch.dict(vars(change_points), dict(zip(GRID, constants, strict=True))):
            tried.append(counts(perfci))
    rows = np.zeros_like(tried[0])
    for group in np.unique(GROUPS):
        held_out = group == GROUPS
        rows[held_out] = tried[np.argmax([f1(each[~held_out]) for each in tried])][held_out]
    return rows


def accuracy() -> None:
    print(f"F1 on {len(LABELLED)} labelled series in {GROUPS.max() + 1} groups")
    report("perfci", counts(perfci))
    ours = cross_validated()
    report("perfci, cross-validated", ours)
    theirs = {}
    for name in PEERS:
        try:
            theirs[name] = counts(peers.PEERS[name])
            report(name, theirs[name])
        except ImportError as error:
            print(f"  {name:<24} skipped: {error.name} is not installed")
    best = max(theirs, key=lambda name: f1(theirs[name]))
    draws = np.random.default_rng(0).poisson(size=(2000, GROUPS.max() + 1))[:, GROUPS, None]
    leads = [f1(ours * weights) - f1(theirs[best] * weights) for weights in draws]
    low, high = np.quantile(leads, [0.05, 0.95])
    lead = f1(ours) - f1(theirs[best])
    print(f"  cross-validated lead over {best}: {lead:+.3f} (90%: {low:+.3f} to {high:+.3f})")


def false_alarms() -> None:
    print("False alarms per 1,000 quiet points: the peers' seeds, fresh ones, and 50-point series")
    for kind in peers.QUIET_KINDS:
        given = np.array([row["values"] for row in peers.quiet_series(kind)])
        noise = peers.quiet_noise(kind, random.Random(f"fresh {kind}"))
        fresh = 100 + np.fromiter(noise, float, count=500_000)
        sets = (given, fresh.reshape(-1, 500), fresh[:100_000].reshape(-1, 50))
        rates = [1000 * sum(len(perfci(one)) for one in each) / each.size for each in sets]
        print(f"  {kind:<8}", *(f"{rate:.3f}" for rate in rates))


def coarse_series() -> None:
    print("Coarse series: false changes per 1,000 quiet points, in series of 30, 60 and 500;")
    print("and how often a step of three times the spacing is found")
    rng = np.random.default_rng(0)
    # How to draw so many points, and their spacing.
    kinds = {
        "two values, one in 10": (lambda n: 3.0 + (rng.random(n) < 0.1), 1),
        "two values, one in 5": (lambda n: 1.56 * (rng.random(n) < 0.2), 1.56),
        "two values, even": (lambda n: 3.0 + (rng.random(n) < 0.5), 1),
        "whole numbers, noise 0.3": (lambda n: rng.normal(20.2, 0.3, n).round(), 1),
        "whole numbers, noise 0.5": (lambda n: rng.normal(20.4, 0.5, n).round(), 1),
        "two modes, one in 5": (lambda n: rng.normal(110, 1.1, n) + 50 * (rng.random(n) < 0.2), 50),
        "two modes, one in 3": (
            lambda n: rng.normal(110, 1.1, n) + 50 * (rng.random(n) < 0.33),
            50,
        ),
    }
    for name, (draw, spacing) in kinds.items():
        rates = [sum(len(perfci(draw(n))) for _ in range(15_000 // n)) / 15 for n in (30, 60, 500)]
        step = 3 * spacing * (np.arange(60) >= 30)
        found = sum(any(abs(at - 30) <= 2 for at in perfci(draw(60) + step)) for _ in range(100))
        print(f"  {name:<26}", *(f"{rate:.2f}" for rate in rates), f"{found}%")


def speed() -> None:
    print("Seconds of CPU for 100,000 points")
    noise, places = np.random.default_rng(0).normal(size=100_000), np.arange(100_000)
    shapes = {
        "quiet": 100 + noise,
        "a step every 100": 100 + noise + 10 * (places // 100 % 2),
        "a step every 10": 100 + noise + 10 * (places // 10 % 3),
        "a random walk": 1000 + noise.cumsum(),
    }
    for name, values in shapes.items():
        started = time.process_time()
        perfci(values)
        print(f"  {name:<18} {time.process_time() - started:.2f}")


if __name__ == "__main__":
    false_alarms()
    coarse_series()
    speed()
    accuracy()
