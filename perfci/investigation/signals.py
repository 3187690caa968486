"""What a bisection follows: one metric of the subject, or of its overhead."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from perfci.investigation.replay import Replay
from perfci.metrics import metric_named, worse_sign
from perfci.stats.samples import UNBOUNDED
from perfci.wire.results import ArmName, Change, Outcome, Verdict

_SIDES: tuple[ArmName, ArmName] = ("base", "head")


@dataclass(frozen=True)
class Signal:
    metric: str
    of_overhead: bool
    # The outcome that is looked for.
    sought: Outcome

    def size(self, verdict: Verdict) -> float:
        """Return the change in the direction sought, in log percent, so that parts add up."""
        change = self._change(verdict)
        if change is None or (change.change_pct is None and change.outcome == "inconclusive"):
            return 0.0
        sign = self._sign
        if change.change_pct is None:
            return sign * 100 * UNBOUNDED
        if metric_named(self.metric).in_points:
            return sign * change.change_pct
        return sign * 100 * math.log1p(max(change.change_pct / 100, math.expm1(-UNBOUNDED)))

    def outcome(self, verdict: Verdict) -> Outcome:
        change = self._change(verdict)
        return change.outcome if change else "unchanged"

    def levels(self, replay: Replay, verdict: Verdict) -> tuple[float, float] | None:
        """Return base's and head's own values on the scale of `size`, where they have any."""
        if self.of_overhead or metric_named(self.metric).in_points:
            return None
        offset = replay.scenario.offset_of(self.metric)
        base, head = (
            verdict.typical.get(arm, {}).get(self.metric, math.nan) + offset for arm in _SIDES
        )
        if not (base > 0 and head > 0):
            return None
        return self._sign * 100 * math.log(base), self._sign * 100 * math.log(head)

    def round_noise(self, replay: Replay, size: float) -> float:
        """Return the standard deviation of the size that one round shows."""
        noise_pct = replay.noise_pct(self.metric)
        if noise_pct is None:
            return size / 4
        return noise_pct * math.sqrt(4 if self.of_overhead else 2)

    def min_effect(self, replay: Replay, whole: float) -> float:
        """Any rise in failed requests matters, so there it is a share of the whole rise."""
        if metric_named(self.metric).in_points:
            return max(whole / 2, 0.01)
        return replay.scenario.min_effect_pct_of(self.metric)

    @property
    def _sign(self) -> int:
        return worse_sign(self.metric) * (1 if self.sought == "regressed" else -1)

    def _change(self, verdict: Verdict) -> Change | None:
        # With a shared reference, the overhead changes as the subject does.
        if self.of_overhead and verdict.overhead_change:
            return verdict.overhead_change.get(self.metric)
        return verdict.metrics.get(self.metric)


def signals_of(verdict: Verdict, sought: Outcome) -> list[Signal]:
    """An overhead that shrank is never followed, since a slower reference does that too."""
    overheads = verdict.overhead_change if sought == "regressed" else {}
    return [
        *(Signal(metric, False, sought) for metric in verdict.metrics),
        *(Signal(metric, True, sought) for metric in overheads),
    ]


def shown(verdict: Verdict, sought: Outcome) -> list[Signal]:
    return [signal for signal in signals_of(verdict, sought) if signal.outcome(verdict) == sought]


def clearest(replay: Replay, signals: Sequence[Signal], verdict: Verdict) -> Signal:
    """Return the signal that is largest against its noise, which takes the fewest rounds."""

    def clarity(signal: Signal) -> float:
        size = signal.size(verdict)
        return size / max(signal.round_noise(replay, size), 0.1)

    return max(signals, key=clarity)
