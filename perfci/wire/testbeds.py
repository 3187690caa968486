"""Which testbed a scenario's results belong to."""

from perfci.suite.model import Scenario
from perfci.wire.results import Testbed


def testbed_for(scenario: Scenario, host: Testbed) -> Testbed:
    """The simulated device uses the host's CPU alone, whatever GPUs the host has."""
    if scenario.device == "simulated":
        return Testbed(cpu=host.cpu, cpu_count=host.cpu_count)
    return host
