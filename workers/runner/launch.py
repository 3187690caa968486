"""Start a launch on its sites, wait until it is ready, and leave nothing behind."""

import re
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from perfci.suite.placeholders import fill_env, fill_line
from perfci.wire.failures import Stage
from perfci.wire.results import Command
from workers.failures import StageFailed, last_error
from workers.load.job import LoadResult
from workers.placement.base import Share
from workers.placement.site import LOOPBACK, Site
from workers.servers.arms import Arm, Prepared
from workers.servers.kinds import KINDS, launch_of
from workers.servers.launch import Host, Process, Setting, Slot
from workers.servers.simulated import with_simulated_device
from workers.workspace.ports import host_addresses
from workers.workspace.workspace import Workspace

KILLED_STATUS = 128 + 9
# However small max_minutes is, the first round runs.
LEAST_READY_TIMEOUT_S = 20
# Llumnix opens its port before it has registered every instance, and Ray forwards its log late.
REGISTERING_TIMEOUT_S = 60
NOT_CHECKED = (
    "The server's log does not say how many instances serve, so that was not checked. "
    "Leave its log level at INFO."
)
# A dying server breaks its streams a moment before its process is gone.
EXIT_LAG_S = 0.3
# Engines name a model by its folder in the launch's cache, which tells a reader nothing.
_MODEL_FOLDER = re.compile(r"/[\w./-]*/models--([\w.-]+?)--([\w.-]+)/snapshots/\w+")

_OUT_OF_MEMORY = ("out of memory", "OutOfMemoryError", "No available memory", "KV cache")
_FIT_ADVICE = (
    " The model may not fit: lower --max-model-len, raise --gpu-memory-utilization, or give each"
    " instance more GPUs."
)


class ProcessExited(StageFailed):
    """One of a launch's processes ended by itself."""


class Stopwatch:
    """Where one launch's time went."""

    def __init__(self) -> None:
        self.started_at, self._began = datetime.now(UTC), time.monotonic()
        self.spent_s = dict.fromkeys(("launch", "warm-up", "measure", "stop"), 0.0)

    def since_start_s(self) -> float:
        return time.monotonic() - self._began

    def shares_s(self, trials: int) -> dict[str, float]:
        """Divide the time among the launch's trials. What was not the engine's was perfci's own."""
        own_s = max(0.0, self.since_start_s() - sum(self.spent_s.values()))
        return {name: round(s / trials, 3) for name, s in {**self.spent_s, "perfci": own_s}.items()}


class Running:
    """One launch of an arm: its processes, and where its time went."""

    def __init__(
        self,
        arm: Arm,
        sites: dict[Host, Site],
        setting: Setting,
        workspace: Workspace,
        log: Path,
        watch: Stopwatch,
    ) -> None:
        self.arm, self.setting, self.workspace, self.watch = arm, setting, workspace, watch
        self._sites, self._log, self.cancelled = sites, log, workspace.cancelled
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
        env = process.env | fill_env(process.suite_env, process.values)
        if len(self.sites) > 1:
            # Any process may start Ray, whose ports are then open to the launch's other hosts.
            env = self.setting.ray_variables | env
        if self.setting.scenario.is_simulated:
            env = with_simulated_device(env, self.setting.scenario, self.setting.temp)
        stop_argv = fill_line(process.stop or "", process.values)
        site, environment = self._sites[process.host], process.host.environment
        command = site.start(process.name, process.argv, env, stop_argv, environment)
        self.commands.append(command)
        self.processes.append(process)

    def wait_until_ready(self, process: Process, began: float) -> None:
        site, timeout_s = self._sites[process.host], _ready_timeout_s(self.setting)
        while process.readiness and not site.is_ready(process.readiness):
            self.fail_if_exited("launch")
            waited_s = time.monotonic() - began
            if waited_s > timeout_s:
                reason = (
                    f"{process.name} never got ready: no {process.readiness} within "
                    f'{timeout_s:g} s. Check its port and "ready", or raise "ready_timeout_s".'
                )
                raise self.failure("launch", reason, site)
            # Polling more slowly as time passes keeps startup_s within 2% at any scale.
            self.workspace.sleep(min(max(waited_s / 50, 0.01), 0.5))

    def failure(self, stage: Stage, reason: str, site: Site | None = None) -> StageFailed:
        """Return a failure with the log of the host at fault, or else of the first."""
        self._log.write_bytes((site or self.sites[0]).log())
        return StageFailed(stage, reason, self._log)

    def fail_if_exited(self, stage: Stage) -> None:
        for site in self.sites:
            if ended := site.exited():
                name, status, runtime_error = ended
                self._log.write_bytes(site.log())
                error = last_error(self._log)
                if runtime_error:
                    reason = f"the container of {name} could not be started: {runtime_error}"
                    raise StageFailed("placement", reason, self._log)
                reason = f"{name} exited with status {status}"
                if status == KILLED_STATUS:
                    reason += " (killed, perhaps for lack of memory)"
                reason += error + self.workspace.advice_on(self._log)
                if any(words in error for words in _OUT_OF_MEMORY):
                    reason += _FIT_ADVICE
                raise ProcessExited(stage, reason, self._log)

    def fail_if_broken(self, stage: Stage, load: LoadResult) -> None:
        """Fail if the server exited, stalled or served nothing. Other errors are a result."""
        if load.failed:
            time.sleep(EXIT_LAG_S)
        self.fail_if_exited(stage)
        if load.completed and not (load.stalled or load.gave_up):
            return
        what = "the server stopped answering" if load.completed else "every request failed"
        if load.stalled:
            what = f"{load.stalled} of the streams stopped"
        error = _MODEL_FOLDER.sub(r"\1/\2", load.commonest_error)
        raise self.failure(stage, f"{what}: {error}")


@contextmanager
def serving(
    arm: Arm, prepared: Prepared, shares: Sequence[Share], log: Path, *, traced: bool, counted: bool
) -> Iterator[Running]:
    """Afterwards `log` holds what every host's processes printed."""
    scenario, workspace = prepared.plan.scenario, prepared.workspace
    watch = Stopwatch()
    temp = workspace.temp / uuid.uuid4().hex[:6]
    logs: dict[str, bytes] = {}

    def end(site: Site, address: str) -> None:
        logs[address] = site.end()

    with ExitStack() as begun:
        # The processes of an engine that the arm fronts run in that engine's own environment.
        hosts: dict[Site, Host] = {}
        engine_hosts: dict[Site, Host] = {}
        own_sites = list(dict.fromkeys(share.site for share in shares))
        peers = _peers(own_sites)
        for site in own_sites:
            address, (own, of_engine) = site.address(), site.environments(arm.name)
            site.begin(arm.name, temp, peers, counted)
            begun.callback(end, site, address)
            hosts[site] = Host(address, own, site.free_port)
            engine_hosts[site] = Host(address, of_engine, site.free_port)
        slots = [Slot(hosts[share.site], share.gpus) for share in shares]
        traces = temp / "traces" if traced else None
        setting = Setting(arm.target, scenario, arm.protocol, slots, temp, traces)
        if arm.engine:
            slots = [Slot(engine_hosts[share.site], share.gpus) for share in shares]
            target, protocol = arm.engine.target, arm.engine.protocol
            engine = replace(setting, target=target, protocol=protocol, slots=slots)
            setting = replace(setting, engine=engine)
        sites = {host: site for site, host in [*hosts.items(), *engine_hosts.items()]}
        running = Running(arm, sites, setting, workspace, log, watch)
        began = time.monotonic()
        for step in launch_of(setting):
            for process in step:
                running.start(process)
            for process in step:
                running.wait_until_ready(process, began)
        _wait_for_every_instance(running)
        watch.spent_s["launch"] = watch.since_start_s()
        yield running
        stopping_s = time.monotonic()
        _check_instances(running, "measure")
    log.write_bytes(
        b"".join(
            f"==== {address} ====\n".encode() + text if len(logs) > 1 else text
            for address, text in reversed(logs.items())
        )
    )
    watch.spent_s["stop"] = time.monotonic() - stopping_s


def _peers(sites: Sequence[Site]) -> list[str]:
    """Return the addresses that may reach a launch: its own hosts', and the load client's."""
    if all(site.address() == LOOPBACK for site in sites):
        return []
    return sorted({*host_addresses(), *(each for site in sites for each in site.all_addresses())})


def _ready_timeout_s(setting: Setting) -> float:
    """The limit counts from the launch's start, so a layer's includes its engine's."""
    behind_s = _ready_timeout_s(setting.engine) if setting.engine else 0
    usual_s, minutes = KINDS[setting.target.kind].ready_timeout_s, setting.scenario.max_minutes
    limit_s = max(minutes * 60, LEAST_READY_TIMEOUT_S) if minutes else usual_s
    return behind_s + (setting.target.ready_timeout_s or min(usual_s, limit_s))


def _wait_for_every_instance(running: Running) -> None:
    """One server may hide its instances from perfci, and be ready before they all are."""
    deadline = time.monotonic() + REGISTERING_TIMEOUT_S
    wanted = running.setting.scenario.instances
    while (serving := _serving(running)) is not None and serving < wanted:
        running.fail_if_exited("launch")
        if time.monotonic() > deadline:
            _check_instances(running, "launch")
        running.workspace.sleep(0.5)


def _check_instances(running: Running, stage: Stage) -> None:
    serving, wanted = _serving(running), running.setting.scenario.instances
    if serving is None:
        running.notes.append(NOT_CHECKED)
    elif serving < wanted:
        reason = (
            f"only {serving} of {wanted} instances serve. The log says what became of the others; "
            'if they do not fit, lower "instances".'
        )
        raise running.failure(stage, reason)


def _serving(running: Running) -> int | None:
    setting = running.setting.engine or running.setting
    count_in = KINDS[setting.target.kind].instances_serving
    return count_in(running.sites[0].log()) if count_in else setting.scenario.instances
