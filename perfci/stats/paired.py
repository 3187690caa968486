"""One metric's paired rounds: their typical difference, and how well it is known."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import median

from perfci.stats.boundary import FIRST_LOOK, critical_value

# One trial's value of a metric; None, NaN or a negative number where it was not measured.
Reading = float | None

# Stands for the log ratio against a zero or an infinity.
UNBOUNDED = math.log(1e6)
FEWEST_TO_TELL_WILD = 4
# A value is wild at this many times both the known noise and the values' usual deviation.
WILD_GIVEN_NOISE = 5
LOPSIDED_ROUNDS, LOPSIDED_SHARE = 3, 0.2


def log_ratios(base: Iterable[Reading], head: Iterable[Reading]) -> list[float]:
    """log(head / base) for each round in which both were measured."""
    ratios = []
    for before, after in zip(base, head, strict=False):
        if before is None or after is None or not (before >= 0 and after >= 0):
            continue
        if 0 < before < math.inf and 0 < after < math.inf:
            ratios.append(math.log(after) - math.log(before))
        elif before != after:
            ratios.append(UNBOUNDED if after > before else -UNBOUNDED)
        elif before == 0:
            ratios.append(0.0)
    return ratios


def with_offset(readings: Iterable[Reading], offset: float) -> list[Reading]:
    """Add what percentages of a metric are also taken of. See Scenario.offset_of."""
    return [None if value is None or value < 0 else value + offset for value in readings]


def is_measured(readings: Iterable[Reading]) -> bool:
    return any(reading is not None and reading >= 0 for reading in readings)


def without_wild(values: Sequence[float], least_deviation: float = 0.0) -> Sequence[float]:
    """Set aside the few values that lie far from all the others."""
    count = len(values)
    if count < FEWEST_TO_TELL_WILD:
        return values
    middle, usual = _middle_and_usual_deviation(values)
    # The fewer the values, the less their usual deviation can be trusted.
    reach = max(usual, least_deviation) * min(10.0, 3.5 + 55 / count)
    return [value for value in values if abs(value - middle) <= reach]


def within_known_noise(values: Sequence[float], noise: float) -> Sequence[float]:
    """Known noise tells a wild value from nearer than the values alone can."""
    if len(values) < FEWEST_TO_TELL_WILD:
        return values
    middle, usual = _middle_and_usual_deviation(values)
    reach = WILD_GIVEN_NOISE * max(noise, usual)
    return [value for value in values if abs(value - middle) <= reach]


def is_lopsided(values: Sequence[float], kept: Sequence[float]) -> bool:
    """A machine makes wild rounds on both sides. Many on one side are that side's own doing."""
    if len(values) - len(kept) < LOPSIDED_ROUNDS:
        return False
    low, high = min(kept), max(kept)
    lean = sum((value > high) - (value < low) for value in values)
    return abs(lean) >= max(LOPSIDED_ROUNDS, LOPSIDED_SHARE * len(values))


def _middle_and_usual_deviation(values: Sequence[float]) -> tuple[float, float]:
    middle = median(values)
    deviations = sorted([abs(value - middle) for value in values])
    # Just above the median deviation, so that a bare majority cannot outvote the rest.
    return middle, deviations[min(len(values) // 2 + 1, len(values) - 2)]


@dataclass(frozen=True, slots=True)
class Estimate:
    mean: float
    # Of one round's difference, with `freedom` degrees of freedom behind it.
    variance: float
    freedom: int
    rounds: int
    # Wild rounds, which are not among `rounds`.
    set_aside: int = 0
    # The round at which known noise should let the run end.
    due: int | None = None

    @classmethod
    def of(cls, differences: Sequence[float], set_aside: int = 0) -> "Estimate":
        rounds = len(differences)
        mean = sum(differences) / rounds
        squares = sum([(difference - mean) ** 2 for difference in differences])
        return cls(mean, squares / max(rounds - 1, 1), rounds - 1, rounds, set_aside)

    @classmethod
    def robust(cls, differences: Sequence[float]) -> "Estimate":
        kept = without_wild(differences)
        return cls.of(kept, len(differences) - len(kept))

    def knowing(self, variance: float, trust_rounds: int, due: int) -> "Estimate":
        """Pool the rounds' own variance with a known one, as if that came from so many rounds."""
        freedom = self.freedom + trust_rounds
        pooled = (self.variance * self.freedom + variance * trust_rounds) / freedom
        return replace(self, variance=pooled, freedom=freedom, due=due)

    def margin(self, error_rate: float, max_rounds: int, least_noise: float) -> float:
        """How far the truth may lie to one side of the mean, at any look of a run."""
        # One round may be a wild one, however well the noise is known.
        if self.rounds < 2 or self.freedom < min(FIRST_LOOK, max_rounds) - 1:
            return math.inf
        noise = max(math.sqrt(self.variance), least_noise)
        reach = critical_value(
            error_rate, max_rounds, self.rounds, self.freedom, self.set_aside, self.due
        )
        return reach * noise / math.sqrt(self.rounds)


def trial_noise_pct(ratios: Sequence[float]) -> float:
    """One trial's relative standard deviation, wild rounds aside, from two or more log ratios."""
    return 100 * math.sqrt(Estimate.robust(ratios).variance / 2)
