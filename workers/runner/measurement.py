"""Load a running launch, with the probes on."""

import re
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from perfci.wire.failures import Stage
from workers.failures import during
from workers.load import client
from workers.load.job import LoadJob, LoadResult
from workers.placement.cores import on_client_cores
from workers.placement.site import Probed
from workers.probes.device_steps import step_metrics
from workers.probes.engine import engine_metrics, scraping
from workers.probes.gpu_sampler import GpuReading, gpu_metrics
from workers.probes.host import CpuContention, HostReading, memory_over_time
from workers.runner.launch import Running

# A dying server breaks its streams a moment before its process is gone.
EXIT_LAG_S = 0.3
# Engines name a model by its folder in the launch's cache, which tells a reader nothing.
_MODEL_FOLDER = re.compile(r"/[\w./-]*/models--([\w.-]+?)--([\w.-]+)/snapshots/\w+")
# GPUs of a run's second host are numbered from 100, and so on.
GPUS_PER_HOST = 100
MAX_ANSWER_CHARS = 1000

NO_STEPS = (
    "The simulated device logged no step, so there is no GPU utilization or gap between steps. "
    "The server must run its steps on that device."
)


@dataclass(frozen=True)
class Measured:
    load: LoadResult
    metrics: dict[str, float]
    readings: list[GpuReading]
    disturbance: str | None
    # One for each host.
    host_readings: list[list[HostReading]]
    contention: list[CpuContention | None]
    notes: list[str]

    @property
    def memory_mib(self) -> list[tuple[float, float]]:
        """The server's memory on all its hosts, by time.time()."""
        return memory_over_time(self.host_readings)


def measure(running: Running, job: LoadJob, cancelled: threading.Event) -> Measured:
    for site in running.sites:
        site.start_probes()
    engines = [process.engine_url for process in running.processes if process.engine_url]
    with during("measure"), scraping(engines) as scrapes, on_client_cores():
        load = client.measure(job, cancelled)
    probed = [site.stop_probes() for site in running.sites]
    fail_if_broken("measure", load, running)
    if job.workload.rate == "max":
        # The probes watched the whole search, and the load is only one step of it.
        return Measured(load, load.metrics, [], None, [], [None] * len(probed), [])
    readings = _readings_of(probed)
    # The final drain is left out, unless the requests went at once and it is nearly all.
    steady = load.draining_s - load.started_s > (load.ended_s - load.started_s) / 4
    end_s = load.draining_s if steady else load.ended_s
    metrics = {
        **load.metrics,
        **gpu_metrics(readings, load.started_s, end_s, load.output_tokens),
        **engine_metrics(scrapes),
    }
    notes = []
    if running.setting.scenario.is_simulated:
        of_device = _device_metrics(running, load.started_s, end_s)
        metrics |= of_device
        if not of_device:
            notes.append(NO_STEPS)
    cpu_s = sum(each.server_cpu_s for each in probed)
    # No CPU time means that the work is done outside the tree, as by a daemon.
    if cpu_s > 0 and load.output_tokens:
        metrics["server_cpu_ms_per_token"] = cpu_s * 1000 / load.output_tokens
    disturbance = next((each.disturbance for each in probed if each.disturbance), None)
    host_readings = [each.host_readings for each in probed]
    if memory := memory_over_time(host_readings):
        metrics["server_memory_peak_mib"] = max(mib for _, mib in memory)
    contention = [each.contention for each in probed]
    return Measured(load, metrics, readings, disturbance, host_readings, contention, notes)


def fixed_answers(job: LoadJob, cancelled: threading.Event) -> tuple[str, ...]:
    """Return no answers unless all came, since a failed request is not a different answer."""
    with during("measure"):
        answers = client.fixed_answers(job, cancelled)
    received = tuple(answer[:MAX_ANSWER_CHARS] for answer in answers if answer is not None)
    return received if len(received) == len(answers) else ()


def _device_metrics(running: Running, start_s: float, end_s: float) -> dict[str, float]:
    devices = []
    for site in running.sites:
        from_now = site.device_steps()
        now_s = time.time()
        devices += [steps + now_s for steps in from_now]
    return step_metrics(devices, start_s, end_s)


def _readings_of(probed: Sequence[Probed]) -> list[GpuReading]:
    return [
        replace(reading, gpu=host * GPUS_PER_HOST + reading.gpu)
        for host, each in enumerate(probed)
        for reading in each.readings
    ]


def fail_if_broken(stage: Stage, load: LoadResult, running: Running) -> None:
    """Some failed requests are a result, which the error rate shows. These cases are not."""
    if load.failed:
        time.sleep(EXIT_LAG_S)
    running.fail_if_exited(stage)
    if load.completed and not (load.stalled or load.gave_up):
        return
    what = "the server stopped answering" if load.completed else "every request failed"
    if load.stalled:
        what = f"{load.stalled} of the streams stopped"
    error = _MODEL_FOLDER.sub(r"\1/\2", load.commonest_error)
    raise running.failure(stage, f"{what}: {error}")
