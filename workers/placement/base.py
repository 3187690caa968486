"""What rounds ask of a placement."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, NamedTuple, Protocol

from perfci.suite.model import Scenario
from perfci.text import count_of
from perfci.wire.results import Testbed
from workers.failures import StageFailed

if TYPE_CHECKING:
    # An idle worker stays small by not loading these.
    from workers.placement.site import Site
    from workers.servers.arms import Prepared


class Share(NamedTuple):
    """Where one instance runs."""

    site: "Site"
    # As CUDA_VISIBLE_DEVICES takes them: indices, or the names of MIG slices.
    gpus: tuple[str, ...]


class Placement(Protocol):
    gpus: tuple[int, ...]
    testbed: Testbed

    def occupations(self) -> list[str]:
        """Say, for each GPU that another process has taken, how it is taken."""

    def reserve(
        self, prepared: "Prepared", wait: Callable[[], None]
    ) -> AbstractContextManager[list[Share]]:
        """Hold GPUs for all the instances, calling `wait` while others hold them."""


def gpus_per_instance(scenario: Scenario, offered: int) -> int:
    if scenario.is_simulated:
        return 0
    each = scenario.gpus_per_instance
    if each is None:
        each = 1 if offered else 0
    count = scenario.instances * each
    if count > offered:
        raise StageFailed(
            "placement",
            f"the scenario needs {count_of(count, 'GPU')} and this worker offers "
            f"{offered or 'none'}. Lower instances, or set gpus_per_instance = 0 for the CPU.",
        )
    return each
