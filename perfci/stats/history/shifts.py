"""Where a model's series moved: in a step or along a ramp, and between which points."""

import math
from dataclasses import dataclass, replace

import numpy as np

from perfci.stats.history.model import STRAY_DEVIATIONS, WINDOW, SeriesModel

# The chance, before the values are seen, that a shift is spread over several points.
GRADUAL_CHANCE = 0.05


@dataclass(frozen=True)
class Shift:
    # The model's cut, and the end of the new level.
    cut: int
    end: int
    before: float
    after: float
    is_gradual: bool
    # The last point at the old level and the first at the new: almost surely, and probably.
    bounds: tuple[int, int]
    core: tuple[int, int]

    @property
    def size(self) -> float:
        return self.after - self.before


def shifts_of(model: SeriesModel, least_size: float) -> list[Shift]:
    """Return one shift for each step, and one for all the cuts of a creep."""
    edges = model.edges
    shifts: list[Shift] = []
    for start, cut, end in zip(edges, edges[1:], edges[2:], strict=False):
        shift = _locate(model, start, cut, end)
        if shifts and _continues(shifts[-1], shift, least_size):
            first = shifts.pop()
            shift = replace(
                shift,
                before=first.before,
                is_gradual=True,
                bounds=(first.bounds[0], shift.bounds[1]),
                core=(first.core[0], shift.core[1]),
            )
        shifts.append(shift)
    return [shift for shift in shifts if abs(shift.size) >= least_size]


def _locate(model: SeriesModel, start: int, cut: int, end: int) -> Shift:
    """Weigh each step and each ramp near a cut by how well it fits."""
    level_end = end
    start, end = max(start, cut - WINDOW), min(end, cut + WINDOW)
    before, after = model.level(start, cut)[0], model.level(cut, end)[0]
    errors = model.errors[start:end]
    reach = STRAY_DEVIATIONS * errors
    low, high = min(before, after) - reach, max(before, after) + reach
    values = model.medians[start:end]
    # An outlier says nothing of where the level moved.
    weights = np.where((low <= values) & (values <= high), 1, 1e-9) / errors**2
    # The ends are sought at every point near the cut, and more sparsely further away.
    away = np.unique(np.geomspace(1, WINDOW, 22).round().astype(int))
    near = np.unique(np.clip(np.append(cut - away, cut - 1 + away), start, end - 1))
    lasts, firsts = (near[side] for side in np.triu_indices(len(near), 1))
    shapes = np.clip((np.arange(start, end) - lasts[:, None]) / (firsts - lasts)[:, None], 0, 1)
    shapes -= (shapes @ weights / weights.sum())[:, None]
    fits = shapes @ (weights * (np.clip(values, low, high) - before)) / np.sqrt(shapes**2 @ weights)
    is_ramp = firsts - lasts > 1
    evidence = np.maximum(fits if after > before else -fits, 0) ** 2 / 2
    # Ramps share their chance; a step's is relative to the few places near the cut.
    evidence[is_ramp] += math.log(GRADUAL_CHANCE * (~is_ramp).sum() / max(is_ramp.sum(), 1))
    chances = np.exp(evidence - evidence.max())
    is_gradual = bool(chances[is_ramp].sum() > chances[~is_ramp].sum())
    lasts_at = np.quantile(lasts, [0.01, 0.2], weights=chances, method="inverted_cdf").tolist()
    firsts_at = np.quantile(firsts, [0.99, 0.8], weights=chances, method="inverted_cdf").tolist()
    bounds, core = zip(lasts_at, firsts_at, strict=True)
    if is_gradual:
        before, after = model.level(start, core[0] + 1)[0], model.level(core[1], end)[0]
    return Shift(cut, level_end, before, after, is_gradual, bounds, core)


def _continues(earlier: Shift, later: Shift, least_size: float) -> bool:
    """Tell whether two shifts are parts of one creep. A sharp step that matters stays apart."""
    both = (earlier, later)
    are_slight = [abs(each.size) < least_size for each in both]
    is_sharp = any(
        each.bounds[1] - each.bounds[0] == 1 and not is_slight
        for each, is_slight in zip(both, are_slight, strict=True)
    )
    if all(are_slight):
        return earlier.size * (later.after - earlier.before) > 0
    touch = later.bounds[0] - earlier.bounds[1] <= 1
    return earlier.size * later.size > 0 and touch and not is_sharp
