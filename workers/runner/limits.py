"""What takes more load than one window to show: a leak, and a cap on streams."""

import itertools
from dataclasses import replace
from statistics import median

from perfci.suite.model import MEMORY_PER_REQUEST, PEAK_STREAMS, Scenario
from workers.failures import during
from workers.load import client
from workers.load.job import LoadJob
from workers.placement.cores import on_client_cores
from workers.runner.launch import Running

# The workload is sent this many more times, and the server's memory is read after each.
MEMORY_PASSES = 8


def limits_of(running: Running, job: LoadJob, scenario: Scenario) -> dict[str, float]:
    """Measure those of the two metrics that the scenario watches."""
    metrics: dict[str, float] = {}
    with during("measure"), on_client_cores():
        if MEMORY_PER_REQUEST in scenario.watch:
            metrics |= _memory_per_request(running, job)
        if PEAK_STREAMS in scenario.watch:
            if streams := client.peak_streams(job, running.cancelled):
                metrics[PEAK_STREAMS] = streams
            running.fail_if_exited("measure")
    return metrics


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
    slopes = [(y2 - y1) / (x2 - x1) for (x1, y1), (x2, y2) in itertools.combinations(readings, 2)]
    return {MEMORY_PER_REQUEST: max(0.0, median(slopes))}
