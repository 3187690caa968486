"""Change points: the model's steps that lasted, as a person would mark them on a chart."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from perfci.stats.history.model import BLOCK, LEAST_EVIDENCE, WINDOW, SeriesModel, Values

# Differences are measured in a unit made of this percentage of the level, and of the noise.
VISIBLE_PCT = 0.7
# A step's contrast must reach this many times the logarithm of the series' length. A level that
# returns to the one before must weigh more.
LEAST_CONTRAST = 2.1
LEAST_EXCURSION = 5.8


@dataclass(frozen=True)
class ChangePoint:
    # The first point after the change.
    index: int
    # The median of the values on each side, up to the neighbouring change points.
    before: float
    after: float

    @property
    def change_pct(self) -> float | None:
        """A change from zero, or one too large for a float, has no percentage."""
        pct = (self.after - self.before) / abs(self.before) * 100 if self.before else math.inf
        return pct if math.isfinite(pct) else None


def find_change_points(values: Sequence[float | None]) -> tuple[ChangePoint, ...]:
    """Nulls and infinities are skipped; indices count them."""
    given = np.array(values, dtype=float)
    positions = np.flatnonzero(np.isfinite(given))
    kept = given[positions]
    if len(kept) < 2 or not kept.any():
        return ()
    if kept.min() > 0:
        percents = 100 * np.log(kept)
    else:
        typical = np.quantile(np.abs(kept[kept != 0]), 0.5, method="lower")
        with np.errstate(over="ignore"):
            percents = 100 * np.clip(kept / typical, -1e9, 1e9)
    penalty = 1.4 * math.log(min(len(kept), BLOCK))
    cuts = change_cuts(SeriesModel.fit(percents[:, None].tolist(), penalty, VISIBLE_PCT / 2))
    # Halved, since the mean of the two middle values could overflow.
    levels = [2 * float(np.median(part / 2)) for part in np.split(kept, cuts)]
    return tuple(map(ChangePoint, positions[cuts].tolist(), levels, levels[1:]))


def change_cuts(model: SeriesModel) -> list[int]:
    """Return the lasting steps, less those of brief excursions and of steady drifts."""
    from scipy.ndimage import median_filter

    unlikeness, smooth = _unlikeness(model), median_filter(model.medians, 9, mode="mirror")

    def is_brief(start: int, end: int, height: float) -> bool:
        weight = (end - start) * unlikeness(np.array(height))
        return end - start < WINDOW / 2 and bool(weight < LEAST_EXCURSION * _caution(model))

    def is_drift(start: int, cut: int, end: int) -> bool:
        places = np.arange(max(start, cut - WINDOW), min(end, cut + WINDOW))
        line, step = (each - each.mean() for each in (places, (places >= cut) * 1.0))
        return bool(
            (line @ smooth[places]) ** 2 / (line @ line)
            > (step @ smooth[places]) ** 2 / (step @ step)
        )

    edges = lasting(lasting(model).without_excursions(is_brief)).edges
    around = zip(edges, edges[1:], edges[2:], strict=False)
    return [cut for start, cut, end in around if not is_drift(start, cut, end)]


def lasting(model: SeriesModel) -> SeriesModel:
    """Keep the significant cuts that are plain to see, between levels of three points or more.

    The contrast is how much more points differ across the cut than beside it, as in E-divisive.
    Only a window on each side counts, so a slight shift does not become plain merely by lasting.
    """
    unlikeness, least = _unlikeness(model), LEAST_CONTRAST * _caution(model)

    def strength(start: int, cut: int, end: int) -> float:
        first, last = max(start, cut - WINDOW), min(end, cut + WINDOW)
        values, left = model.medians[first:last], cut - first
        pairs = unlikeness(values[:, None] - values)
        beside = pairs[:left, :left].sum() / left + pairs[left:, left:].sum() / (last - cut)
        contrast = float(pairs.sum() / len(values) - beside) / least
        if contrast < 1 or min(cut - start, end - cut) < 3:
            # These keep their order, so that the best placed of several cuts survives.
            return min(contrast, 1) - 1 / (1 + abs(contrast))
        return model.evidence(start, cut, end) / LEAST_EVIDENCE

    return model.pruned(strength)


def _unlikeness(model: SeriesModel) -> Callable[[Values], Values]:
    """Return a measure of distances that is like their square, but lets an outlier weigh little."""
    unit = math.hypot(VISIBLE_PCT, 3 * float(np.median(model.errors)))
    return lambda distances: np.log1p(np.minimum(np.abs(distances) / unit, 50) ** 2)


def _caution(model: SeriesModel) -> float:
    """Return Schwarz's factor: a longer series offers chance more places."""
    return math.log(min(len(model.points), BLOCK))
