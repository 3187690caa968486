"""How far a run has come, and how long it has left."""

import time
from collections.abc import Callable, Sequence

from perfci.wire.results import Progress, Trial


class Clock:
    def __init__(self, report: Callable[[Progress], None]) -> None:
        self._report = report
        self._planned = self._done = 0
        self._first_trial_at = self._last_trial_at = self._gpus_taken_at = time.monotonic()
        self._limit_s: float | None = None

    def gpus_taken(self, max_minutes: float | None) -> None:
        self._gpus_taken_at = time.monotonic()
        self._limit_s = max_minutes * 60 if max_minutes else None

    def trials_begin(self, planned: int, resumed: Sequence[Trial] = ()) -> None:
        """Trials from before an interruption count as done, and their time as spent."""
        resumed_s = sum(sum(trial.spent_s.values()) for trial in resumed)
        self._planned, self._done = planned, len(resumed)
        self._first_trial_at = time.monotonic() - resumed_s
        self._last_trial_at = time.monotonic()
        self._gpus_taken_at -= resumed_s

    def launch_not_counted(self, took_s: float) -> None:
        """Leave out a launch that only filled caches, since it is unlike a trial."""
        self._first_trial_at += took_s
        self._last_trial_at += took_s

    def trial_ended(self) -> None:
        self._done += 1
        self._last_trial_at = time.monotonic()

    def round_is_repeated(self, trials: int) -> None:
        self._planned += trials

    def has_time_for(self, trials: int) -> bool:
        left_s = self._left_s()
        return left_s is None or not self._done or trials * self._trial_s() <= left_s

    def announce(self, activity: str) -> None:
        remaining_s = None
        if self._done:
            needed_s = max(self._planned - self._done, 1) * self._trial_s()
            left_s = self._left_s()
            remaining_s = needed_s if left_s is None else min(needed_s, left_s)
        self._report(
            Progress(
                activity=activity,
                trials_done=self._done,
                trials_planned=max(self._planned, self._done),
                remaining_s=remaining_s,
            )
        )

    def _trial_s(self) -> float:
        return (self._last_trial_at - self._first_trial_at) / self._done

    def _left_s(self) -> float | None:
        if self._limit_s is None:
            return None
        return max(0.0, self._limit_s - (time.monotonic() - self._gpus_taken_at))
