"""One host's part in a run. Every server and probe starts here.

Arguments and results are plain values, so that a Ray actor can stand in for a site elsewhere.
"""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from perfci.system.processes import ProcessTree, free_port, process_label
from perfci.wire.results import ArmName, Command
from workers.environments.environment import Environment
from workers.failures import StageFailed, clipped_log
from workers.images.container import Container, runtime_error, start_container
from workers.placement.cores import host_cores
from workers.probes.counting.counter import CountedWindow, Counter
from workers.probes.device_steps import StepTimes, read_steps
from workers.probes.gpu_contention import contention, occupations, throttling
from workers.probes.gpu_sampler import GpuReading, sampling_gpus
from workers.probes.gpus import processes_on
from workers.probes.host import CpuContention, HostReading, HostSampler
from workers.probes.profiler import Profiles
from workers.probes.profilers import Profilers, Sampled
from workers.probes.torch_tracer import tracing_torch
from workers.servers.arms import Prepared
from workers.servers.readiness import Readiness
from workers.servers.simulated import copy_device_to, step_logs_in
from workers.workspace.cache import key_of
from workers.workspace.env_vars import NO_USAGE_REPORTS
from workers.workspace.ports import host_addresses

LOOPBACK = "127.0.0.1"
# An engine may take ten seconds to shut down, and the simulated device holds nothing to release.
SIMULATED_STOP_GRACE_S = 0.5

_CACHE_FOLDERS = {
    "VLLM_CACHE_ROOT": "vllm",
    "TRITON_CACHE_DIR": "triton",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "FLASHINFER_WORKSPACE_BASE": "flashinfer",
}
# Any launch writes these: PyTorch's empty folder, and what vLLM finds out about models and GPUs.
_NOT_COMPILED = ("inductor", "vllm/modelinfos", "vllm/modelinfos/*", "vllm/gpu_p2p_access_*")


@dataclass(frozen=True)
class Probed:
    readings: list[GpuReading]
    host_readings: list[HostReading]
    server_cpu_s: float
    contention: CpuContention | None
    disturbance: str | None


class Exit(NamedTuple):
    name: str
    status: int
    # Why Docker or Podman could not start it, which is no fault of the commit.
    runtime_error: str | None


class _Started(NamedTuple):
    name: str
    tree: ProcessTree
    container: Container | None

    @property
    def root_pid(self) -> int:
        """The server's processes are the descendants of this one."""
        return (self.container and self.container.monitor_pid) or self.tree.pid


class Site:
    """A site runs one launch at a time, from `begin` to `end`."""

    def __init__(self, prepared: Prepared, gpus: Sequence[str], address: str) -> None:
        self._prepared, self._gpus, self._address = prepared, gpus, address
        self._plan, self._workspace = prepared.plan, prepared.workspace
        self._arms = {arm.name: arm for arm in prepared.arms}
        self._started: list[_Started] = []
        self._launch, self._probes, self._profiling = ExitStack(), ExitStack(), ExitStack()

    def twin(self) -> "Site":
        """Return a second site on this host, for a launch at the same time."""
        return Site(self._prepared, self._gpus, self._address)

    def address(self) -> str:
        return self._address

    def all_addresses(self) -> list[str]:
        """Return every address from which this host may call another."""
        return [self._address, *host_addresses()]

    def free_port(self) -> int:
        return free_port()

    def environments(self, name: ArmName) -> tuple[Environment, Environment]:
        """Return an arm's environment on this host, and that of the engine that it may front."""
        return self._arms[name].environment, self._arms[name].innermost.environment

    def gpu_occupations(self) -> list[str]:
        return occupations(self._gpus)

    def is_cold(self, arm: ArmName) -> bool:
        return self._workspace.store.existing(self._cache_name(arm)) is None

    def has_compiled(self, arm: ArmName) -> bool:
        paths = self._workspace.store.hold(self._cache_name(arm)).rglob("*")
        leaves = (path for path in paths if not (path.is_dir() and any(path.iterdir())))
        return any(not any(map(leaf.match, _NOT_COMPILED)) for leaf in leaves)

    def mark_warm(self, arm: ArmName) -> None:
        self._workspace.store.finish(self._cache_name(arm))

    def begin(self, arm: ArmName, temp: Path, peers: Sequence[str], is_counted: bool) -> None:
        """`peers` are the addresses of the other hosts that may reach this launch."""
        self._temp, self._peers = temp, peers
        with ExitStack() as self._launch:
            self._launch.enter_context(self._workspace.shared.packages_for_a_launch())
            self._set_up(arm, temp, is_counted)
            # `end` is not called after a failure here, and a twin may be waiting for this launch.
            self._launch = self._launch.pop_all()

    def _set_up(self, arm: ArmName, temp: Path, is_counted: bool) -> None:
        self._cache = self._workspace.open_up(self._workspace.store.hold(self._cache_name(arm)))
        self._earlier_gpu_pids = processes_on(self._gpus)
        self._folder = self._workspace.new_records_folder()
        self._log = self._folder / "server.log"
        self._log.touch()
        for folder in (self._cache, temp):
            folder.mkdir(exist_ok=True)
        self._launch.callback(shutil.rmtree, temp, ignore_errors=True)
        if self._plan.scenario.is_simulated:
            copy_device_to(temp)
        self._profilers = self._counter = None
        if is_counted:
            self._counter = self._launch.enter_context(Counter(temp, self._roots))
        elif self._plan.kind == "profile":
            self._profilers = self._launch.enter_context(closing(Profilers(temp, self._folder)))

    def start(
        self,
        name: str,
        argv: Sequence[str],
        env: Mapping[str, str],
        stop_argv: Sequence[str],
        environment: Environment,
    ) -> Command:
        workspace, cwd = self._workspace, environment.cwd
        caches = {name: str(self._cache / folder) for name, folder in _CACHE_FOLDERS.items()}
        own = {**NO_USAGE_REPORTS, **caches, **env}
        # Output is unbuffered, so that the log is complete even if the server crashes.
        every = {**environment.variables, "PYTHONUNBUFFERED": "1", **own}
        if self._profilers:
            every = self._profilers.hooked(every)
        line = argv
        if self._counter:
            line, every = self._counter.wrapped(argv, every)
        arguments = (line, every, cwd, self._log, stop_argv, host_cores().servers, self._peers)
        if environment.image:
            container = start_container(environment.image, workspace, *arguments)
            tree = container.tree
        else:
            container, tree = None, workspace.start(*arguments)
        self._launch.enter_context(tree)
        self._started.append(_Started(name, tree, container))
        if self._profilers and "startup_s" in self._plan.scenario.watch:
            self._profilers.sample_startup(self._started[-1].root_pid)
        host = None if self._address == LOOPBACK else self._address
        command = Command(argv=tuple(argv), env=own, cwd=str(cwd), host=host)
        return workspace.secrets.masked_command(command)

    def is_ready(self, readiness: Readiness) -> bool:
        return readiness.is_there()

    def exited(self) -> Exit | None:
        for name, tree, container in self._started:
            if (status := tree.poll()) is not None:
                log = self.log().decode(errors="replace")
                return Exit(name, status, runtime_error(status, log) if container else None)
        return None

    def log(self) -> bytes:
        return clipped_log(self._log, self._workspace.secrets)

    def end(self) -> bytes:
        """Stop everything, and return the log."""
        is_simulated = self._plan.scenario.is_simulated
        for each in self._started:
            each.tree.ask_to_stop(SIMULATED_STOP_GRACE_S if is_simulated else None)
        # A launch that failed may still have probes and profilers on.
        with self._launch, self._profiling:
            self._probes.close()
        left = [pid for each in self._started for pid in each.tree.left_running]
        self._started = []
        log = self.log()
        shutil.rmtree(self._folder)
        if left:
            # The next trial would share the host with it.
            raise StageFailed(
                "placement",
                f"process {', '.join(map(process_label, left))} could not be ended, and still runs"
                ". End it yourself. Then run the server as the worker's user, without sudo, or "
                'give the target a "stop" command that ends it.',
            )
        self._workspace.fail_if_tampered_with("measure")
        return log

    def start_probes(self) -> None:
        host_sampler = HostSampler(self._roots(), host_cores().servers)
        self._gpu_readings = self._probes.enter_context(sampling_gpus(self._gpus))
        self._host_sampler = self._probes.enter_context(host_sampler)

    def stop_probes(self) -> Probed:
        self._probes.close()
        readings, host = self._gpu_readings, self._host_sampler
        competing = contention(readings, host.pids, self._earlier_gpu_pids)
        return Probed(
            readings=readings,
            host_readings=host.readings,
            server_cpu_s=host.used.server_s,
            contention=host.contention(),
            disturbance=throttling(readings) or competing,
        )

    def device_steps(self) -> list[StepTimes]:
        """Return the steps that the simulated devices have logged, in seconds from now."""
        return read_steps(step_logs_in(self._temp))

    def open_count(self) -> None:
        assert self._counter
        self._counter.open_window()

    def close_count(self, own_folders: Sequence[str]) -> CountedWindow:
        assert self._counter
        return self._counter.close_window(own_folders)

    def start_stacks(self) -> None:
        assert self._profilers
        self._sampled = self._profiling.enter_context(self._profilers.sampling(self._roots()))

    def stop_stacks(self) -> Sampled:
        self._profiling.close()
        return self._sampled

    def start_trace(self, url: str, trace_folder: Path) -> None:
        self._traces = self._profiling.enter_context(tracing_torch(url, trace_folder))

    def stop_trace(self) -> Profiles:
        self._profiling.close()
        return self._traces

    def _roots(self) -> list[int]:
        return [each.root_pid for each in self._started if each.tree.poll() is None]

    def _cache_name(self, name: ArmName) -> str:
        arm, scenario = self._arms[name], self._plan.scenario
        shape = (scenario.model, scenario.engine_args, scenario.gpus_per_instance, scenario.device)
        return f"compiled-{key_of(arm.key, arm.target_name, shape)}"
