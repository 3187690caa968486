"""Load a running launch, with the probes on."""

import time
from dataclasses import dataclass, field, replace
from itertools import combinations
from statistics import median

from perfci.metrics import PEAK_STREAMS
from perfci.suite.model import MEMORY_PER_REQUEST
from workers.failures import during
from workers.load import client
from workers.load.job import LoadJob, LoadResult
from workers.placement.cores import on_client_cores
from workers.probes.device_steps import step_metrics
from workers.probes.engine import engine_metrics, scraping
from workers.probes.gpu_sampler import GpuReading, gpu_metrics
from workers.probes.host import CpuContention, memory_over_time
from workers.runner.launch import Running
from workers.runner.workloads import Warm

# GPUs of a run's second host are numbered from 100, and so on.
GPUS_PER_HOST = 100
MAX_ANSWER_CHARS = 1000
# To show a leak, the workload is sent this many more times, and memory is read after each.
MEMORY_PASSES = 8

NO_STEPS = (
    "The simulated device logged no step, so there is no GPU utilization or gap between steps. "
    "The server must run its steps on that device."
)


@dataclass(frozen=True)
class Measured:
    warm: Warm
    load: LoadResult
    metrics: dict[str, float]
    notes: list[str] = field(default_factory=list)
    readings: list[GpuReading] = field(default_factory=list)
    # Why the GPUs spoiled the trial, if they did.
    disturbance: str | None = None
    # The server's memory on all its hosts, by time.time().
    memory_mib: list[tuple[float, float]] = field(default_factory=list)
    # One for each host.
    contention: list[CpuContention | None] = field(default_factory=list)
    answers: tuple[str, ...] = ()


def measure(warm: Warm, repeat: int = 0) -> Measured:
    """A repeat on the same launch sends other prompts, which no prefix cache holds."""
    running, job = warm.running, replace(warm.job, repeat=repeat)
    for site in running.sites:
        site.start_probes()
    engines = [process.engine_url for process in running.processes if process.engine_url]
    with during("measure"), scraping(engines) as scrapes, on_client_cores():
        load = client.measure(job, running.cancelled)
    probed = [site.stop_probes() for site in running.sites]
    running.fail_if_broken("measure", load)
    running.watch.spent_s["measure"] += load.ended_s - load.started_s
    if job.workload.rate == "max":
        # The probes watched the whole search, and the load is only one step of it.
        return Measured(warm, load, load.metrics)
    readings = [
        replace(reading, gpu=host * GPUS_PER_HOST + reading.gpu)
        for host, each in enumerate(probed)
        for reading in each.readings
    ]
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
    memory = memory_over_time([each.host_readings for each in probed])
    if memory:
        metrics["server_memory_peak_mib"] = max(mib for _, mib in memory)
    contention = [each.contention for each in probed]
    return Measured(warm, load, metrics, notes, readings, disturbance, memory, contention)


def measure_with_limits(warm: Warm) -> Measured:
    """Measure, and then send more load if a leak or a cap on streams is watched for."""
    measured, running, watch = measure(warm), warm.running, warm.plan.scenario.watch
    limits: dict[str, float] = {}
    began = time.monotonic()
    with during("measure"), on_client_cores():
        if MEMORY_PER_REQUEST in watch:
            limits |= _memory_per_request(running, warm.job)
        if PEAK_STREAMS in watch:
            if streams := client.peak_streams(warm.job, running.cancelled):
                limits[PEAK_STREAMS] = streams
            running.fail_if_exited("measure")
    if limits:
        running.watch.spent_s["measure"] += time.monotonic() - began
    return replace(measured, metrics=measured.metrics | limits)


def with_answers(measured: Measured) -> Measured:
    """Add a comparison's answers to the fixed prompts. Sent last, they affect no figure."""
    running, plan = measured.warm.running, measured.warm.plan
    if plan.kind != "compare" or plan.scenario.standard_workload not in (None, "plain"):
        return measured
    began = time.monotonic()
    with during("measure"):
        answers = client.fixed_answers(measured.warm.job, running.cancelled)
    # Like the warm-up, this is load that is not measured.
    running.watch.spent_s["warm-up"] += time.monotonic() - began
    masked = running.workspace.secrets.masked
    received = tuple(masked(each[:MAX_ANSWER_CHARS]) for each in answers if each is not None)
    # A failed request is not a different answer, so none is kept unless all came.
    return replace(measured, answers=received) if len(received) == len(answers) else measured


def _device_metrics(running: Running, start_s: float, end_s: float) -> dict[str, float]:
    devices = []
    for site in running.sites:
        from_now = site.device_steps()
        now_s = time.time()
        devices += [steps + now_s for steps in from_now]
    return step_metrics(devices, start_s, end_s)


def _memory_per_request(running: Running, job: LoadJob) -> dict[str, float]:
    readings: list[tuple[int, float]] = []
    sent = 0
    for repeat in range(1, MEMORY_PASSES + 1):
        for site in running.sites:
            site.start_probes()
        load = client.measure(replace(job, repeat=repeat), running.cancelled)
        by_host = [site.stop_probes().host_readings for site in running.sites]
        running.fail_if_broken("measure", load)
        if not all(by_host):
            return {}
        sent += load.completed + load.failed
        readings.append((sent, 1024 * sum(each[-1].memory_mib for each in by_host)))
    # Theil and Sen's slope, which one step of the allocator or one collection does not move.
    slopes = [(y2 - y1) / (x2 - x1) for (x1, y1), (x2, y2) in combinations(readings, 2)]
    return {MEMORY_PER_REQUEST: max(0.0, median(slopes))}
