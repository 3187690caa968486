"""One model of a series: levels that hold between cuts, noise that may change, and outliers.

The levels are those of a Potts model with Student's t noise, fitted by the Viterbi algorithm.
Values are in percent of the level, as 100 times a logarithm is. SciPy is imported where it is
used, since it is slow to import and most processes never fit a series.
"""

import heapq
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise
from statistics import median
from typing import Self

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]

# Noise and outliers are estimated over this many points, since testbeds and code change.
WINDOW = 61
# The noise that is expected before any is seen counts for this many differences.
PRIOR_WEIGHT = 12
# A step needs this log-likelihood ratio, which is 3.7 standard errors.
LEAST_EVIDENCE = 6.8
# A level may be this many times as noisy as the series usually is.
NOISY_FACTOR = 5
# A trial is an outlier from this many standard deviations on.
STRAY_DEVIATIONS = 3.5
# A long series is fitted this many points at a time, which keeps time and memory linear.
BLOCK = 1200


@dataclass(frozen=True)
class SeriesModel:
    # Each point's trials.
    points: Sequence[Sequence[float]]
    medians: Values
    # How many trials each median is worth.
    weights: Values
    # One trial's standard deviation at each point, as the differences between points show it.
    noise: Values
    # The same at the newest point, as the differences between trials of one point show it.
    repeat_noise: float
    # The first point of each level but the first.
    cuts: Sequence[int] = ()

    @classmethod
    def fit(
        cls,
        points: Sequence[Sequence[float]],
        penalty: float,
        resolution: float,
        expected_noise: float | None = None,
    ) -> Self:
        """Fit levels to the points, each of which must have at least one finite trial.

        A cut costs `penalty`, as a log-likelihood, and differences well under `resolution` are
        overlooked. The cuts are candidates: `pruned` keeps those that are strong enough.
        """
        medians = np.array([median(trials) for trials in points])
        # Trials of one point share its run's luck, so beyond a few they add nothing.
        weights = np.minimum([len(trials) for trials in points], 5.0)
        repeats = [b - a for trials in points if len(trials) > 1 for a, b in pairwise(trials)]
        if repeats:
            # No step lies between the trials of one point, so they are believed sooner.
            differences = np.array(repeats) / math.sqrt(2)
            expected_noise = _running_noise(differences, expected_noise, PRIOR_WEIGHT // 2)[-1]
        steps = np.diff(medians) / np.sqrt(1 / weights[1:] + 1 / weights[:-1])
        noise = _running_noise(steps, expected_noise, PRIOR_WEIGHT)[-len(points) :]
        noise = np.maximum(noise, resolution / 10)
        cuts = []
        for start in range(0, len(points), BLOCK):
            # A block is fitted with a margin on each side, so that its ends are no special case.
            part = slice(first := max(0, start - WINDOW), start + BLOCK + WINDOW)
            usual = np.minimum(noise[part], np.median(noise[part])) / np.sqrt(weights[part])
            found = _potts_cuts(medians[part], np.hypot(usual, resolution), penalty)
            cuts += [first + cut for cut in found if start <= first + cut < start + BLOCK]
        return cls(points, medians, weights, noise, float(expected_noise or 0), cuts)

    @property
    def edges(self) -> list[int]:
        return [0, *self.cuts, len(self.points)]

    @cached_property
    def errors(self) -> Values:
        """Each point's standard error."""
        return self.noise / np.sqrt(self.weights)

    @cached_property
    def outlier_share(self) -> Values:
        """The share of trials around each point that lie far from their neighbours."""
        from scipy.ndimage import convolve1d, median_filter

        counts = np.array([len(trials) for trials in self.points])
        # Several trials tell their point's level themselves.
        usual = np.where(counts > 1, self.medians, median_filter(self.medians, 7, mode="nearest"))
        owners = np.repeat(np.arange(len(counts)), counts)
        distances = np.abs(np.fromiter(chain(*self.points), float) - usual[owners])
        strays = np.bincount(owners, distances > STRAY_DEVIATIONS * self.noise[owners])
        strays, trials = (
            convolve1d(each, np.ones(2 * WINDOW + 1), mode="constant") for each in (strays, counts)
        )
        # One or two may as well be bad commits that were soon reverted.
        return np.asarray(np.where(strays > 2, strays / trials, 0), np.float64)

    def level(self, start: int, end: int) -> tuple[float, float]:
        """Return the mean of those points, with outliers pulled in, and its standard error."""
        values, errors = self.medians[start:end], self.errors[start:end]
        middle, reach = median(values.tolist()), STRAY_DEVIATIONS * errors
        offsets = np.minimum(np.maximum(values - middle, -reach), reach)
        precision = errors**-2
        total = precision.sum()
        return middle + float(offsets @ precision / total), float(total**-0.5)

    def evidence(self, start: int, cut: int, end: int) -> float:
        """Return the log-likelihood ratio of a step, against noise or else a run of outliers."""
        start, end = max(start, cut - WINDOW), min(end, cut + WINDOW)
        sides = [(start, cut), (cut, end)]
        shorter, longer = sorted(sides, key=lambda side: self.weights[slice(*side)].sum())
        (own, own_error), (other, other_error) = self.level(*shorter), self.level(*longer)
        over_noise = (own - other) ** 2 / (own_error**2 + other_error**2) / 2
        trials = list(chain(*self.points[slice(*shorter)]))
        # Each trial at the other level cancels one at its own.
        lead = sum(1 if abs(each - own) < abs(each - other) else -1 for each in trials)
        share = float(self.outlier_share[cut])
        over_outliers = lead * math.log((1 - share + 1e-9) / (share + 1e-9))
        return min(over_noise, over_outliers)

    def pruned(self, strength: Callable[[int, int, int], float]) -> Self:
        """Drop the weakest cut, and weigh its neighbours anew, until each has a strength of 1.

        `strength` takes a cut between the two beside it.
        """
        previous = {right: left for left, right in pairwise(self.edges)}
        following = dict(pairwise(self.edges))

        def weighed(cut: int) -> tuple[float, int, int, int]:
            start, end = previous[cut], following[cut]
            return strength(start, cut, end), start, cut, end

        remaining = set(self.cuts)
        queue = sorted(map(weighed, self.cuts))
        while queue and queue[0][0] < 1:
            _, start, cut, end = heapq.heappop(queue)
            if cut in remaining and (start, end) == (previous[cut], following[cut]):
                remaining.remove(cut)
                following[start], previous[end] = end, start
                for neighbour in remaining.intersection((start, end)):
                    heapq.heappush(queue, weighed(neighbour))
        return replace(self, cuts=sorted(remaining))

    def without_excursions(self, is_brief: Callable[[int, int, float], bool]) -> Self:
        """Drop the levels that return to the one before, where `is_brief(start, end, height)`."""
        edges = [0]
        for edge in self.edges[1:]:
            edges.append(edge)
            while len(edges) >= 4:
                start, leaves, returns, end = edges[-4:]
                before = self.level(max(start, leaves - WINDOW), leaves)[0]
                during = self.level(leaves, returns)[0]
                after = self.level(returns, min(end, returns + WINDOW))[0]
                height = min(abs(during - before), abs(during - after))
                if abs(after - before) >= height / 4 or not is_brief(leaves, returns, height):
                    break
                del edges[-3:-1]
        return replace(self, cuts=edges[1:-1])


def _running_noise(differences: Values, expected: float | None, weight: int) -> Values:
    """Return a standard deviation about zero around each difference, preceded by the prior's.

    The upper quartile gives a first scale, which a noisy quarter of the window already raises.
    Steps and outliers lie far beyond that, and are left out of the root mean square.
    """
    from scipy.ndimage import correlate1d, percentile_filter

    prior = np.abs(differences[:1]) if expected is None else np.full(weight, expected)
    sizes = np.append(prior, np.abs(differences))
    # Mirrored by hand, since SciPy's filters mirror a short series only once.
    padded = np.pad(sizes, WINDOW, "symmetric")
    is_kept = padded <= 2.7 * percentile_filter(padded, 75, WINDOW)
    # The prior keeps early steps out at its full weight, and counts half in the mean.
    shares = np.repeat([0.5, 1], [len(prior), len(differences)])
    counts = is_kept * np.pad(shares, WINDOW, "symmetric")
    squares, count = (correlate1d(each, np.ones(WINDOW)) for each in (counts * padded**2, counts))
    return np.asarray(np.sqrt(squares / np.maximum(count, 0.5)))[WINDOW:-WINDOW]


def _potts_cuts(values: Values, scale: Values, penalty: float) -> list[int]:
    """Return the cuts that minimize the points' negative log-likelihood plus the penalties."""
    by_state = []
    for factor in (1, NOISY_FACTOR):
        spacing = factor * scale.min() / 2
        levels = values[np.unique(np.round(values / spacing), return_index=True)[1]]
        deviations = np.minimum(np.abs(values[:, None] - levels) / (factor * scale[:, None]), 50)
        # Student's t with three degrees of freedom.
        by_state.append(2 * np.log1p(deviations.astype(np.float32) ** 2 / 3) + math.log(factor))
    # Each row becomes the least cost of the points up to it, by the state in which they end.
    costs = np.hstack(by_state)
    for earlier, row in pairwise(costs):
        row += np.minimum(earlier, earlier[earlier.argmin()] + penalty)
    after_a_cut = costs.min(axis=1) + penalty
    cuts = [len(values)]
    while True:
        last = cuts[-1] - 1
        entries = np.flatnonzero(costs[:last, costs[last].argmin()] > after_a_cut[:last])
        if not len(entries):
            return cuts[:0:-1]
        cuts.append(int(entries[-1]) + 1)
