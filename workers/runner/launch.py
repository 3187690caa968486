"""Start a launch on its sites, wait until it is ready, and leave nothing behind."""

import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from perfci.suite.model import Scenario
from perfci.suite.placeholders import fill_line, fill_text
from perfci.wire.failures import Stage
from perfci.wire.results import Command
from workers.failures import StageFailed, last_error
from workers.placement.base import Share
from workers.placement.site import Site
from workers.runner.instances import check_instances, wait_for_every_instance
from workers.servers.arms import Arm
from workers.servers.kinds import KINDS, launch_of
from workers.servers.launch import Host, Process, Setting, Slot
from workers.servers.simulated import with_simulated_device
from workers.workspace.workspace import Workspace

KILLED_STATUS = 128 + 9
# However small max_minutes is, the first round runs.
LEAST_READY_TIMEOUT_S = 20

_OUT_OF_MEMORY = ("out of memory", "OutOfMemoryError", "No available memory", "KV cache")
_FIT_ADVICE = (
    " The model may not fit: lower --max-model-len, raise --gpu-memory-utilization, or give each"
    " instance more GPUs."
)


class Running:
    def __init__(self, sites: dict[Host, Site], setting: Setting, log: Path) -> None:
        self._sites, self.setting, self._log = sites, setting, log
        self.processes: list[Process] = []
        self.commands: list[Command] = []
        self.notes: list[str] = []

    @property
    def sites(self) -> list[Site]:
        return list(dict.fromkeys(self._sites.values()))

    @property
    def urls(self) -> tuple[str, ...]:
        return tuple(process.url for process in self.processes if process.url)

    def start(self, process: Process) -> None:
        env = process.env | {
            name: fill_text(text, process.values) for name, text in process.suite_env.items()
        }
        if self.setting.scenario.device == "simulated":
            env = with_simulated_device(env, self.setting.scenario.step_ms, self.setting.temp)
        stop_argv = fill_line(process.stop or "", process.values)
        site, environment = self._sites[process.host], process.host.environment
        command = site.start(process.name, process.argv, env, stop_argv, environment)
        self.commands.append(command)
        self.processes.append(process)

    def is_ready(self, process: Process) -> bool:
        return process.readiness is None or self._sites[process.host].is_ready(process.readiness)

    def failure(self, stage: Stage, reason: str, host: Host | None = None) -> StageFailed:
        """With the log of the host at fault, or else of the first."""
        self._log.write_bytes((self._sites[host] if host else self.sites[0]).log())
        return StageFailed(stage, reason, self._log)

    def fail_if_exited(self, stage: Stage) -> None:
        for site in self.sites:
            if ended := site.exited():
                name, status, runtime_failed = ended
                self._log.write_bytes(site.log())
                error = last_error(self._log)
                if runtime_failed:
                    reason = f"the container of {name} could not be started{error}"
                    raise StageFailed("placement", reason, self._log)
                reason = f"{name} exited with status {status}"
                if status == KILLED_STATUS:
                    reason += " (killed, perhaps for lack of memory)"
                reason += error
                if any(words in error for words in _OUT_OF_MEMORY):
                    reason += _FIT_ADVICE
                raise StageFailed(stage, reason, self._log)


@contextmanager
def serving(
    arm: Arm,
    scenario: Scenario,
    shares: Sequence[Share],
    workspace: Workspace,
    log: Path,
    *,
    traced: bool,
) -> Iterator[Running]:
    """Afterwards `log` holds what every host's processes printed."""
    temp = workspace.temp / uuid.uuid4().hex[:6]
    logs: dict[str, bytes] = {}

    def end(site: Site, address: str) -> None:
        logs[address] = site.end()

    with ExitStack() as begun:
        hosts: dict[Site, Host] = {}
        for site in dict.fromkeys(share.site for share in shares):
            hosts[site] = Host(site.address(), site.begin(arm.name, temp), site.free_port)
            begun.callback(end, site, hosts[site].address)
        slots = [Slot(hosts[share.site], share.gpus) for share in shares]
        traces = temp / "traces" if traced else None
        setting = Setting(arm.target, scenario, arm.protocol, slots, temp, traces)
        sites = {host: site for site, host in hosts.items()}
        if arm.engine:
            behind = {
                site: replace(host, environment=site.engine_environment(arm.name))
                for site, host in hosts.items()
            }
            sites |= {host: site for site, host in behind.items()}
            slots = [Slot(behind[share.site], share.gpus) for share in shares]
            engine = Setting(arm.engine.target, scenario, arm.engine.protocol, slots, temp, traces)
            setting = replace(setting, engine=engine)
        running = Running(sites, setting, log)
        began = time.monotonic()
        for step in launch_of(setting):
            for process in step:
                running.start(process)
            for process in step:
                _wait_until_ready(process, running, workspace, began)
        wait_for_every_instance(running, workspace)
        yield running
        check_instances(running, "measure")
    log.write_bytes(
        b"".join(
            f"==== {address} ====\n".encode() + text if len(logs) > 1 else text
            for address, text in reversed(logs.items())
        )
    )


def _ready_timeout_s(setting: Setting) -> float:
    """From the launch's start, so a layer has its engine's time as well as its own."""
    behind_s = _ready_timeout_s(setting.engine) if setting.engine else 0
    usual_s, minutes = KINDS[setting.target.kind].ready_timeout_s, setting.scenario.max_minutes
    limit_s = max(minutes * 60, LEAST_READY_TIMEOUT_S) if minutes else usual_s
    return behind_s + (setting.target.ready_timeout_s or min(usual_s, limit_s))


def _wait_until_ready(
    process: Process, running: Running, workspace: Workspace, began: float
) -> None:
    timeout_s = _ready_timeout_s(running.setting)
    while not running.is_ready(process):
        running.fail_if_exited("launch")
        waited_s = time.monotonic() - began
        if waited_s > timeout_s:
            reason = (
                f"{process.name} never got ready: no {process.readiness} within {timeout_s:g} s. "
                'Check its port and "ready", or raise "ready_timeout_s".'
            )
            raise running.failure("launch", reason, process.host)
        # Polling more slowly as time passes keeps startup_s within 2% at any scale.
        workspace.cancelled.wait(min(max(waited_s / 50, 0.01), 0.5))
        workspace.stop_if_cancelled()
