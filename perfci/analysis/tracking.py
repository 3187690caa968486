"""With `rounds = "auto"`: whether a commit's point is in doubt, and so wants more rounds."""

from statistics import median

from perfci.analysis.levels import LEAST_SHARE_OF_EFFECT, RECENT_POINTS, Levels, Points
from perfci.metrics import Metric
from perfci.stats.shifts import EARLY_POINTS

MAX_AUTO_ROUNDS = 5
# A point is in doubt from this many standard errors above the level before it.
DOUBT_ERRORS = 1.6
# That level is the median of so many points.
_LEVEL_POINTS = 15


def extra_rounds(
    points: Points,
    index: int,
    metric: Metric,
    min_effect_pct: float,
    *,
    is_overhead: bool = False,
    offset: float = 0.0,
) -> int:
    """How many more rounds the point at `index` wants. Add them to it, and ask again.

    A point that looks worse is repeated until it no longer does, or until its rounds agree more
    often than this testbed's outliers would. The arguments are those of `review_series`.
    """
    recent = points[max(0, index - RECENT_POINTS) : index + 1]
    levels = Levels.of(recent, metric, min_effect_pct, is_overhead, offset)
    if len(levels.rounds) < 2 or levels.indices[-1] != len(recent) - 1:
        return 0
    last, before = len(levels.rounds) - 1, _level_before(levels)
    offsets = [value - before for value in levels.rounds[last]]
    reach = max(LEAST_SHARE_OF_EFFECT * levels.min_effect, DOUBT_ERRORS * levels.noise[last])
    if len(levels.rounds) <= EARLY_POINTS:
        # So few points cannot tell their noise.
        reach = min(reach, levels.min_effect)
    size = median(offsets)
    if size < reach or len(offsets) >= MAX_AUTO_ROUNDS:
        return 0
    # The rounds that bear it out must outnumber the others by two.
    lead = sum(1 if each > size / 3 else -1 for each in offsets)
    return int(lead < 2 or levels.strays_as_usual(last, last + 1, before))


def _level_before(levels: Levels) -> float:
    """A step that the latest points have borne out is not put in doubt again."""
    earlier = levels.medians[:-1].tolist()
    was_repeated = len(levels.rounds[-2]) > 1
    latest: float = earlier[-1] if was_repeated else min(earlier[-2:])
    usual: float = median(earlier[-_LEVEL_POINTS:])
    return latest if latest - usual >= LEAST_SHARE_OF_EFFECT * levels.min_effect else usual
