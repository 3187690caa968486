"""Suspicions: how rare on quiet and real series, and how prompt after a slowdown.

    python benchmarks/suspicions.py [SHARED]

Each series is replayed a commit at a time, as the service sees it. The real ones are in
SHARED/data/series/unlabelled.jsonl (default ../shared); the others are simulated.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from perfci.analysis.history import Movement, SeriesHistory
from perfci.metrics import METRICS

RANDOM = np.random.default_rng(2)
REPEATS, QUIET_SERIES = 100, 25
QUIET = [100.0] * 30
SLOWDOWNS = {
    "7% step": QUIET + [107] * 10,
    "2.7% step": QUIET + [102.7] * 15,
    "2.7% step after 3 commits": QUIET[:3] + [102.7] * 15,
    "10 commits of 0.7%": QUIET + [100 * 1.007 ** min(n, 10) for n in range(1, 16)],
}
REAL = {"TPOT": "tpot_p50_ms", "hroughput": "output_tokens_per_s", "TTFT": "ttft_p50_ms"}


def history_of(points: list[list[float]], metric: str = "tpot_p50_ms") -> SeriesHistory:
    return SeriesHistory(dict(enumerate(points)), METRICS[metric], 2)


def replay(
    points: list[list[float]], metric: str = "tpot_p50_ms", start: int = 1
) -> Iterator[tuple[int, Movement]]:
    """Each new suspicion of a change for the worse, and the newest point at that time."""
    pursued: list[tuple[int, int]] = []
    for newest in range(start, len(points)):
        for each in history_of(points[: newest + 1], metric).movements():
            if each.worsening_pct > 0 and not each.is_covered_by(pursued):
                pursued.append((each.good, each.bad))
                yield newest, each


def trial(level: float, outlier_share: float) -> float:
    outlier = RANDOM.uniform(1.1, 1.4) if RANDOM.random() < outlier_share else 1
    return level * RANDOM.normal(1, 0.01) * outlier


def measure(levels: list[float], rounds: int | str, outlier_share: float = 0) -> list[list[float]]:
    points: list[list[float]] = []
    for index, level in enumerate(levels):
        points.append(
            [trial(level, outlier_share) for _ in range(1 if rounds == "auto" else rounds)]
        )
        while rounds == "auto" and history_of(points).wants_another_round(index):
            points[index].append(trial(level, outlier_share))
    return points


def simulated(rounds: int | str) -> None:
    print(f"Simulated, 1% noise, rounds a commit: {rounds}")
    for name, outlier_share in (("quiet", 0), ("quiet, one trial in 20 an outlier", 0.05)):
        series = [measure([100] * 100, rounds, outlier_share) for _ in range(QUIET_SERIES)]
        rate = np.mean([len(list(replay(points))) for points in series])
        taken = np.mean([len(point) for points in series for point in points])
        print(f"  {name}: {rate:.1f} per 100 commits, {taken:.2f} rounds a commit")
    for name, levels in SLOWDOWNS.items():
        first = next(index for index, level in enumerate(levels) if level > 100)
        delays, counts = [], []
        for _ in range(REPEATS):
            raised = list(replay(measure(levels, rounds), start=first))
            # Only a range whose ends truly differ by min_effect_pct can be confirmed.
            times = [at for at, each in raised if levels[each.bad] > 1.02 * levels[each.good]]
            delays += [times[0] - first] if times else []
            counts.append(len(raised))
        typical, slow = np.quantile(delays, [0.5, 0.95], method="higher")
        print(
            f"  {name}: {len(delays)} of {REPEATS} suspected, {typical} commits later "
            f"(95%: {slow}), in {np.mean(counts):.1f} suspicions"
        )


def real(path: Path) -> None:
    print("Real nightly series, one trial a night, real changes included")
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    for word, metric in REAL.items():
        series = [row["values"] for row in rows if row["source"] == "atom" and word in row["id"]]
        nights = sum(len(values) - 1 for values in series)
        ours = sum(len(list(replay([[v] for v in values], metric))) for values in series)
        sign = 1 if METRICS[metric].higher_is_worse else -1
        flat = sum(
            (sign * np.diff(values) > 0.02 * np.array(values[:-1])).sum() for values in series
        )
        print(
            f"  {metric}, {len(series)} series: {100 * ours / nights:.1f} per 100 nights; "
            f"2% worse than the night before: {100 * flat / nights:.1f}"
        )


if __name__ == "__main__":
    shared = Path(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parents[2] / "shared")
    simulated(rounds="auto")
    simulated(rounds=3)
    simulated(rounds=1)
    if (nightly := shared / "data/series/unlabelled.jsonl").is_file():
        real(nightly)
    else:
        print(f"Real series skipped: {nightly} is not there.")
