"""What `perfci doctor` finds, on either kind of host."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from perfci.errors import PerfciError

# off: not set up, which is allowed. warning: perfci works, and something is lost or at risk.
State = Literal["ok", "off", "warning", "failed"]
CheckOutcome = tuple[State, str]


@dataclass(frozen=True)
class HostCheck:
    name: str
    state: State
    # If there is a problem, this ends with the remedy.
    detail: str


def run_checks(probes: Mapping[str, Callable[[], CheckOutcome]]) -> Iterator[HostCheck]:
    """Run every check. One that raises is reported as failed, and the others still run."""
    for name, probe in probes.items():
        try:
            yield HostCheck(name, *probe())
        except (PerfciError, OSError) as error:
            yield HostCheck(name, "failed", str(error))
