import heapq
import threading
import time

import numpy as np
import pytest

from tests.support.scripted_server import event, job_for, serving
from workers.load import client
from workers.load.capacity import search_capacity
from workers.load.job import LoadResult
from workers.load.schedule import schedule_of


def queue_of(slots, service_s, probes):
    """A server that serves `slots` requests at once, worked out with no clock."""

    def send(job):
        probes.append(job)
        requests = schedule_of(job.workload, job.seed, None, False).requests
        free_s, waits_s = [0.0] * slots, []
        for request in requests:
            begins_s = max(request.due_s, heapq.heappop(free_s))
            heapq.heappush(free_s, begins_s + service_s)
            waits_s.append(begins_s - request.due_s)
        good = sum(1000 * wait_s + 10 <= job.workload.goodput_ttft_ms for wait_s in waits_s)
        metrics = {
            "requests_per_s": len(requests) / max(free_s),
            "goodput_per_s": good / max(free_s),
            "e2e_mean_ms": 1000 * (np.mean(waits_s) + service_s),
        }
        return LoadResult(metrics, len(requests), 0, 0, {}, 0, (), (), 0, 0, 0)

    return send


@pytest.mark.parametrize(("slots", "service_s"), [(1, 0.1), (8, 0.2), (50, 0.5), (200, 1.0)])
def test_capacity_is_found_to_five_percent_in_eight_probes(slots, service_s):
    probes = []
    job = job_for("", rate="max", requests=64, burstiness=1e6, goodput_ttft_ms=200)
    found = search_capacity(job, queue_of(slots, service_s, probes))
    assert found.metrics["capacity_per_s"] == pytest.approx(slots / service_s, rel=0.05)
    assert len(probes) <= 8
    assert len({probe.repeat for probe in probes}) == len(probes)


def test_limits_that_no_request_can_keep_give_no_capacity():
    found = search_capacity(job_for("", rate="max", goodput_ttft_ms=5), queue_of(4, 0.1, []))
    assert found.metrics["capacity_per_s"] == 0
    assert "No rate kept the limits" in found.notes[-1]


@pytest.mark.parametrize(
    ("cap", "refuses"), [(7, False), (20, True), (25, False), (70, True), (10**6, False)]
)
def test_a_cap_on_streams_is_found_whether_the_rest_wait_or_are_refused(cap, refuses, monkeypatch):
    monkeypatch.setattr(client, "FIRST_STREAMS", 25)
    monkeypatch.setattr(client, "MAX_STREAMS", 100)
    slots = threading.Semaphore(cap)

    def answer(call):
        if not slots.acquire(blocking=not refuses):
            return call.reply(503, "full")
        try:
            call.begin()
            for _ in range(call.body["max_tokens"]):
                call.send(event())
                time.sleep(0.02)
        finally:
            slots.release()

    with serving(answer) as server:
        assert client.peak_streams(job_for(server.url)) == min(cap, 100)


def test_one_failed_request_is_no_cap(monkeypatch):
    monkeypatch.setattr(client, "FIRST_STREAMS", 40)
    monkeypatch.setattr(client, "MAX_STREAMS", 80)

    def answer(call):
        if call.number == 3:
            call.reply(500, "oops")
            return
        call.begin()
        for _ in range(call.body["max_tokens"]):
            call.send(event())
            time.sleep(0.02)

    with serving(answer) as server:
        assert client.peak_streams(job_for(server.url)) == 80
