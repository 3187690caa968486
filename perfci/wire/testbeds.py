"""Which testbed a scenario's results belong to."""

from perfci.suite.model import Scenario
from perfci.wire.results import Testbed


def testbed_for(scenario: Scenario, host: Testbed) -> Testbed:
    """The simulated device uses the host's CPU alone, whatever GPUs the host has."""
    return without_gpus(host) if scenario.is_simulated else host


def without_gpus(host: Testbed) -> Testbed:
    return host.model_copy(update={"gpu": None, "gpu_driver": None})
