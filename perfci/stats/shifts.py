"""Shifts of a known least size, found as early as the noise allows.

Change points wait until a new level has lasted. A shift may rest on one point, and comes with
the range of points in which it must have happened.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]

# How many standard errors make a shift.
LEAST_Z = 3.7
# Fewer among a series' first points, whose scant predecessors will never grow in number.
EARLY_LEAST_Z = 3.0
EARLY_POINTS = 6
# How many points before and after a cut are compared. The widest pair sees slow creep.
NEARBY_POINTS = 24
_WIDTHS = np.array([*((NEARBY_POINTS, after) for after in (1, 2, 3, 5, 8, 14, 24)), (64, 64)])
# How far from its cut a shift may begin or end.
_REACHES = np.array([0, 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 19, 24, 31, 40, 50, 63])
# The chance, before the values are seen, that a shift is spread over several points.
_GRADUAL_CHANCE = 0.05


@dataclass(frozen=True)
class Shift:
    rises: bool
    gradual: bool
    # The last point at the old level and the first at the new: almost surely, and probably.
    bounds: tuple[int, int]
    core: tuple[int, int]


def find_shifts(values: Values, noise: Values, least_size: float) -> list[Shift]:
    """`noise` is each point's standard deviation, above zero."""
    edges = [0, *_cuts(values, noise, least_size), len(values)]
    shifts: list[Shift] = []
    for start, cut, end in zip(edges, edges[1:], edges[2:], strict=False):
        shift = _locate(values, noise, start, cut, end)
        if shifts and _continues(shifts[-1], shift):
            first = shifts.pop()
            bounds, core = (first.bounds[0], shift.bounds[1]), (first.core[0], shift.core[1])
            shift = Shift(shift.rises, True, bounds, core)
        shifts.append(shift)
    return shifts


def _cuts(values: Values, noise: Values, least_size: float) -> list[int]:
    """Cut where the evidence is strongest, then look again between the cuts."""
    # Means are weighted by inverse variance, since points differ in their number of rounds.
    sums = np.concatenate([[0], np.cumsum(values / noise**2)])
    weights = np.concatenate([[0], np.cumsum(1 / noise**2)])
    places = np.arange(1, len(values))
    edges = np.array([0, len(values)])
    while len(places):
        after = np.searchsorted(edges, places)
        starts = np.maximum(places - _WIDTHS[:, :1], edges[after - 1])
        ends = np.minimum(places + _WIDTHS[:, 1:], edges[after])
        left, right = weights[places] - weights[starts], weights[ends] - weights[places]
        sizes = np.abs((sums[ends] - sums[places]) / right - (sums[places] - sums[starts]) / left)
        scores = sizes / np.sqrt(1 / left + 1 / right)
        least_z = np.where(places < EARLY_POINTS, EARLY_LEAST_Z, LEAST_Z)
        scores = np.where((sizes >= least_size) & (scores >= least_z), scores, 0).max(axis=0)
        spans = np.flatnonzero(np.diff(after, prepend=0, append=len(edges)))
        best = [first + scores[first:last].argmax() for first, last in pairwise(spans)]
        found = [index for index in best if scores[index] > 0]
        edges = np.union1d(edges, places[found])
        places = np.setdiff1d(places[np.isin(after, after[found])], places[found])
    return [int(cut) for cut in edges[1:-1]]


def _locate(values: Values, noise: Values, start: int, cut: int, end: int) -> Shift:
    """Weigh each step and each ramp near a cut by how well it fits."""
    start, end = max(start, cut - 1 - _REACHES[-1]), min(end, cut + 1 + _REACHES[-1])
    near = np.concatenate([cut - 1 - _REACHES[::-1], cut + _REACHES])
    near = np.unique(np.clip(near, start, end - 1))
    lasts, firsts = (near[side] for side in np.triu_indices(len(near), 1))
    shapes = np.clip((np.arange(start, end) - lasts[:, None]) / (firsts - lasts)[:, None], 0, 1)
    weights = 1 / noise[start:end] ** 2
    shapes -= np.average(shapes, axis=1, weights=weights, keepdims=True)
    fits = shapes @ (weights * values[start:end]) / np.sqrt(shapes**2 @ weights)
    rises = bool(values[cut:end].mean() > values[start:cut].mean())
    is_ramp = firsts - lasts > 1
    # Ramps share their chance; a step's is relative to the few places near the cut.
    evidence = np.maximum(fits if rises else -fits, 0) ** 2 / 2
    evidence[is_ramp] += math.log(_GRADUAL_CHANCE * (~is_ramp).sum() / max(is_ramp.sum(), 1))
    chances = np.exp(evidence - evidence.max())

    def within(risk: float) -> tuple[int, int]:
        last = np.quantile(lasts, risk, weights=chances, method="inverted_cdf")
        first = np.quantile(firsts, 1 - risk, weights=chances, method="inverted_cdf")
        return int(last), int(first)

    gradual = bool(chances[is_ramp].sum() > chances[~is_ramp].sum())
    return Shift(rises, gradual, within(0.01), within(0.2))


def _continues(earlier: Shift, later: Shift) -> bool:
    """Whether two shifts are parts of one creep. A step that is surely placed stays apart."""
    is_sharp = any(shift.bounds[1] - shift.bounds[0] == 1 for shift in (earlier, later))
    touch = later.bounds[0] - earlier.bounds[1] <= 1
    return earlier.rises == later.rises and touch and not is_sharp
