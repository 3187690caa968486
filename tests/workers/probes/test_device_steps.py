"""The simulated device, and the figures that come of its log."""

import json
import os

import numpy as np
import pytest

from workers.device.perfci_device import Batch, Device, device
from workers.probes.device_steps import busy_pct_under_load, read_steps, step_metrics


class Clock:
    """Its sleep wakes late, as on a busy host."""

    def __init__(self, late_s):
        self.now_s, self.late_s = 100.0, late_s

    def monotonic(self):
        return self.now_s

    def monotonic_ns(self):
        return int(self.now_s * 1e9)

    def sleep(self, seconds):
        self.now_s += seconds + self.late_s


@pytest.fixture
def run_engine(tmp_path, monkeypatch):
    def run(step, late_ms=0):
        clock = Clock(late_ms / 1000)
        monkeypatch.setattr(device, "time", clock)
        monkeypatch.setattr("workers.probes.device_steps.time", clock)
        monkeypatch.setenv("PERFCI_STEP_LOGS", str(tmp_path))
        monkeypatch.setenv("PERFCI_STEP_MS", "20")
        timer = Device()

        def work(ms):
            clock.now_s += ms / 1000

        for index in range(100):
            step(timer, work, index)
        return step_metrics(read_steps(tmp_path), 100 - clock.now_s, 0)

    return run


def test_work_between_steps_is_the_gap_and_lowers_utilization(run_engine):
    metrics = run_engine(lambda timer, work, _: (timer.launch(), timer.wait(), work(5)))
    assert metrics == pytest.approx({"step_gap_ms": 5, "gpu_util_mean_pct": 80}, abs=0.01)


def test_work_during_a_step_is_hidden(run_engine):
    metrics = run_engine(lambda timer, work, _: (timer.launch(), work(5), timer.wait()))
    assert metrics == pytest.approx({"step_gap_ms": 0, "gpu_util_mean_pct": 100}, abs=0.01)


def test_work_that_outlasts_its_step_shows_by_what_is_left_over(run_engine):
    metrics = run_engine(lambda timer, work, _: (timer.launch(), work(23), timer.wait()))
    assert metrics["step_gap_ms"] == pytest.approx(3, abs=0.01)


def test_an_engine_that_schedules_ahead_leaves_no_gap(run_engine):
    def step(timer, work, index):
        timer.launch()
        if index:
            timer.wait()
        work(5)

    assert run_engine(step)["step_gap_ms"] == pytest.approx(0, abs=0.01)


def test_a_busy_host_moves_utilization_but_not_the_gap(run_engine):
    def step(timer, work, index):
        timer.launch(), timer.wait(), work(1 if index % 4 == 0 else 9)

    metrics = run_engine(step, late_ms=3)
    assert metrics["step_gap_ms"] == pytest.approx(1, abs=0.01)
    assert metrics["gpu_util_mean_pct"] == pytest.approx(100 * 20 / 30, abs=0.01)


def test_only_the_window_counts_and_an_unused_device_is_idle():
    steps = np.array([[0, 2, 2], [3, 4, 4], [9, 12, 12]], dtype=float)
    assert step_metrics([steps], 1, 11)["gpu_util_mean_pct"] == pytest.approx(40)
    assert step_metrics([steps, steps[:0]], 1, 11)["gpu_util_mean_pct"] == pytest.approx(20)


def test_no_steps_give_no_figures():
    assert step_metrics([np.empty((0, 3))], 0, 1) == {}


def test_whatever_else_a_server_leaves_in_the_folder_is_passed_over(tmp_path):
    (tmp_path / "a.steps").write_bytes(b"1 2 2\n\xff junk\nnan 1 1\n5 4 4\n3 4 4\n6 7")
    os.mkfifo(tmp_path / "b.steps")
    (tmp_path / "c.steps").symlink_to(tmp_path / "a.steps")
    assert [len(steps) for steps in read_steps(tmp_path)] == [2, 0, 0]


def steps_at(starts_s):
    return np.array([[start_s, start_s + 0.02, start_s + 0.02] for start_s in starts_s])


def test_an_instance_with_no_requests_is_not_waiting_for_the_host():
    busy = steps_at(np.arange(400) * 0.025)
    nearly_idle = steps_at([0, 0.025, 0.05, 9, 9.025, 9.05])
    assert busy_pct_under_load([busy, nearly_idle], [(1.0, 41)]) == pytest.approx(80, abs=0.1)


def test_a_stall_that_a_request_sat_through_is_the_hosts():
    steps = steps_at([*np.arange(21) * 0.02, *(1.22 + np.arange(20) * 0.02)])
    assert busy_pct_under_load([steps], [(1.61, 41)]) == pytest.approx(50)


def test_a_step_follows_its_batch(run_engine, monkeypatch):
    terms = {"request_ms": 0.25, "sqrt_requests_ms": 1, "prompt_token_ms": 0.1}
    monkeypatch.setenv(
        "PERFCI_STEP_MODEL", json.dumps({"base_ms": 2, "context_token_ms": 0.001, **terms})
    )
    batch = Batch(requests=16, prompt_tokens=300, context_tokens=20_000)
    metrics = run_engine(lambda timer, work, _: (timer.launch(batch), timer.wait(), work(40)))
    assert metrics["gpu_util_mean_pct"] == pytest.approx(2 + 4 + 4 + 30 + 20, abs=0.01)
