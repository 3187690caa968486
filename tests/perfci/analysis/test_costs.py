import json
from pathlib import Path

import pytest

from perfci.analysis.costs import CostAssumptions, cost_of
from perfci.suite.model import Scenario

FIVE_GPUS = Scenario(name="s", subject="a", reference="b", instances=5, gpus_per_instance=1)


def test_tracking_costs_both_arms_rounds_and_cold_launches_on_every_gpu():
    cost = cost_of(
        FIVE_GPUS.model_copy(update={"on": ("push", "nightly")}), CostAssumptions(360, 4, 100)
    )
    # Two arms of three and a half six-minute trials are 42 minutes.
    assert cost.track_gpu_hours == pytest.approx(5 * 42 / 60)
    assert cost.daily_gpu_hours == pytest.approx((4 + 1) * 3.5)
    assert cost.track_gpu_hours < cost.compare_gpu_hours < cost.longest_compare_gpu_hours


def test_max_minutes_caps_a_run():
    cost = cost_of(FIVE_GPUS.model_copy(update={"max_minutes": 60}), CostAssumptions(360, 0, 0))
    assert cost.longest_compare_gpu_hours == 5


def test_plan_costs_each_scenario_of_the_example(perfci):
    done = perfci("plan", Path(__file__).parents[3] / "fixtures/llumnix-incident.toml", "--json")
    costs = {each["name"]: each for each in json.loads(done.stdout)["scenarios"]}
    one, five, manual = (costs[f"qwen2-7b-{name}"] for name in ("x1", "x5", "spmd"))
    assert five["daily_gpu_hours"] == pytest.approx(5 * one["daily_gpu_hours"])
    assert manual["daily_gpu_hours"] == 0 < manual["track_gpu_hours"]
