"""When to give up on a server, rather than wait out every request."""

_MIN_FAILURES_IN_A_ROW = 32
_MAX_WAVES_OF_HANGS = 5


class FailureLimit:
    def __init__(self, wave: int) -> None:
        """A wave is the number of requests that are expected in flight at once."""
        self.reached: str | None = None
        self._wave = wave
        self._has_succeeded = False
        self._failures_in_a_row = self._hangs_in_a_row = self._hangs = 0

    def note_success(self) -> None:
        self._has_succeeded = True
        self._failures_in_a_row = self._hangs_in_a_row = 0

    def note_failure(self, hung: bool) -> None:
        """A request hung if it stalled or never ended; each wave of those costs a timeout."""
        self._failures_in_a_row += 1
        self._hangs_in_a_row += hung
        self._hangs += hung
        # A server that has worked gets one more request to show that it still does.
        if (
            self._hangs_in_a_row >= self._wave + self._has_succeeded
            or self._hangs > _MAX_WAVES_OF_HANGS * self._wave
        ):
            self.reached = "too many requests stalled or never ended"
        elif self._failures_in_a_row >= max(_MIN_FAILURES_IN_A_ROW, 2 * self._wave):
            self.reached = "too many requests failed in a row"
