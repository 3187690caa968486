"""What a target kind is told, and what it answers: the processes of one launch."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from perfci.suite.model import Scenario, Target
from perfci.suite.placeholders import fill_line
from perfci.suite.workload import Protocol
from workers.environments.environment import Environment
from workers.servers.readiness import HttpAnswer, Readiness


@dataclass(frozen=True, eq=False)
class Host:
    """One host, as a launch sees it."""

    address: str
    environment: Environment
    free_port: Callable[[], int]


@dataclass(frozen=True)
class Slot:
    """Where a process runs, and the GPUs that it sees."""

    host: Host
    gpus: tuple[str, ...]

    def values(self, port: int) -> dict[str, str]:
        own = {"host": self.host.address, "port": str(port), "gpus": ",".join(self.gpus)}
        return self.host.environment.values | own

    def url(self, port: int) -> str:
        return f"http://{self.host.address}:{port}"

    @property
    def device_variables(self) -> dict[str, str]:
        """CUDA is told to number the GPUs in bus order, so that its indices match NVML's."""
        return {"CUDA_VISIBLE_DEVICES": ",".join(self.gpus), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


@dataclass(frozen=True)
class Setting:
    target: Target
    scenario: Scenario
    protocol: Protocol
    # One for each instance.
    slots: Sequence[Slot]
    # This folder starts empty, is the launch's own, and has one short path on every host.
    temp: Path
    # Where to leave torch traces, when one is wanted.
    trace_folder: Path | None = None
    # The setting of the target that this one fronts: the same slots, in that target's environment.
    engine: "Setting | None" = None
    ray_token: str = field(default_factory=secrets.token_hex, repr=False)

    @property
    def ray_variables(self) -> dict[str, str]:
        """Without these, whoever reaches a Ray port can run code. Older versions ignore them."""
        return {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": self.ray_token}

    def whole_hosts(self) -> list[Slot]:
        """Return each host with all its instances' GPUs. What runs only once runs on the first."""
        gpus: dict[Host, tuple[str, ...]] = {}
        for slot in self.slots:
            gpus[slot.host] = gpus.get(slot.host, ()) + slot.gpus
        return [Slot(host, own) for host, own in gpus.items()]


@dataclass(frozen=True)
class Process:
    name: str
    host: Host
    argv: list[str]
    # These fill the placeholders in `suite_env` and in `stop`.
    values: dict[str, str]
    readiness: Readiness | None
    # The suite's variables, with their placeholders. They win over `env`, which is perfci's.
    suite_env: dict[str, str]
    env: dict[str, str] = field(default_factory=dict)
    stop: str | None = None
    # Where it takes the load, if it does.
    url: str | None = None
    # Where vLLM's /metrics may be found, if it is an engine.
    engine_url: str | None = None


# Each step starts once all the processes of the step before are ready.
Launch = list[list[Process]]


def engine_server(
    name: str, setting: Setting, slot: Slot, port: int, argv: list[str], ready: str = "/health"
) -> Process:
    """Describe an engine that takes load on `port`. The suite's flags follow perfci's `argv`."""
    target, values = setting.target, slot.values(port)
    return Process(
        name=name,
        host=slot.host,
        argv=argv + fill_line(f"{{engine_args}} {target.args}", values),
        values=values,
        env=slot.device_variables,
        suite_env=target.env,
        readiness=HttpAnswer(slot.host.address, port, target.ready or ready),
        stop=target.stop,
        url=slot.url(port),
        # The servers that speak this protocol have no /metrics.
        engine_url=None if setting.protocol == "generate" else slot.url(port),
    )
