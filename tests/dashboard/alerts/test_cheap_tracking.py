"""Rounds only where a point is in doubt, and searches on the simulated device."""

import pytest

from dashboard.models import GpuDay, Point, Run
from dashboard.pipeline.run_ended import follow_up_leftovers
from dashboard.scheduling.queue import cancel_run, queue_run
from dashboard.scheduling.reviews import review_again
from dashboard.scheduling.tracking import track
from tests.support.scripted_worker import ScriptedWorker

AUTO = 'rounds = "auto"\nwatch = ["tpot_p50_ms"]'
STAND_IN = """gpus_per_instance = 1
watch = ["tpot_p50_ms"]
[scenarios.cheap]
subject = "toy"
device = "simulated"
stands_for = "chat"
on = ["pull_request"]
watch = ["tpot_p50_ms"]
"""


def rounds_by_position():
    points = Point.objects.filter(series__role="subject", series__metric="tpot_p50_ms")
    return [len(point.rounds) for point in points.order_by("commit__position")]


@pytest.mark.slow
def test_quiet_commits_get_one_round_and_a_step_gets_more_and_one_mail(watched):
    watched.commit(1, 1, 1, 1, 1.03)
    watched.add(AUTO)

    watched.track()

    *quiet, stepped = rounds_by_position()
    assert quiet[:3] == [2, 1, 1]
    assert stepped > 1
    assert [alert.culprit.position for alert in watched.alerts()] == [4]
    assert len(watched.mails()) == 1


@pytest.mark.slow
def test_one_slow_launch_costs_more_rounds_and_no_investigation(watched):
    watched.commit(1, 1, 1, 1, 1)
    watched.add(AUTO)
    watched.track(0, 1, 2, 3)
    track(watched.project, "main")
    held = watched.worker.claim()
    result = watched.worker.simulate(held, head_slowdown=1.3)
    watched.worker.interfere = lambda plan: result
    watched.worker.carry_out(held)
    watched.worker.interfere = lambda plan: None

    watched.work()

    counted = rounds_by_position()
    point = Point.objects.get(
        series__role="subject", series__metric="tpot_p50_ms", commit__position=4
    )
    assert 19.5 < point.value < 20.5 < point.high
    assert not watched.project.investigations.exists()
    review_again(watched.project)
    watched.work()
    assert rounds_by_position() == counted


@pytest.mark.slow
def test_a_further_round_keeps_the_trials_that_a_comparison_added(watched):
    watched.commit(1, 1, 1, 1.3)
    watched.add(AUTO)
    watched.track()
    corrected = rounds_by_position()[3]
    last = Run.objects.filter(trigger="more_rounds").latest("pk")
    assert (last.commit.position, corrected > 2) == (3, True)

    queue_run(watched.project, last.plan, trigger=last.trigger, priority=last.priority)
    Run.objects.filter(pk=last.pk).update(needs_follow_up=True)
    watched.work()

    assert rounds_by_position()[3] == corrected + 1


@pytest.mark.slow
def test_a_point_whose_further_rounds_are_cancelled_is_judged_as_it_is(watched):
    watched.commit(1, 1, 1, 1, 1.3)
    watched.add(AUTO)
    watched.track(0, 1, 2, 3)
    track(watched.project, "main")
    watched.worker.carry_out(watched.worker.claim())

    cancel_run(Run.objects.get(state="queued", trigger="more_rounds"), "not now")
    watched.work()

    assert [alert.culprit.position for alert in watched.alerts()] == [4]


@pytest.mark.slow
def test_a_search_runs_on_the_stand_in_and_gpus_only_confirm_its_culprit(watched):
    watched.worker = ScriptedWorker(gpus=1, gpu="A100")
    watched.commit(*[1] * 5, *[1.2] * 4)
    watched.add(STAND_IN)

    plans = watched.track(0, 8)

    [alert] = watched.alerts()
    assert (alert.culprit.position, alert.run.scenario) == (5, "chat")
    on_gpus = {plan.head for plan in plans if plan.kind != "track" and not plan.scenario.device}
    assert on_gpus <= {watched.commits[5], watched.commits[8]}
    searched = Run.objects.filter(scenario="cheap")
    assert {(run.testbed.hardware.gpu, run.gpu_s) for run in searched} == {(None, 0)}


def test_following_a_run_up_twice_counts_its_gpu_time_once(watched):
    watched.worker = ScriptedWorker(gpus=1, gpu="A100")
    watched.commit(1)
    watched.add("gpus_per_instance = 1")
    watched.track()

    review_again(watched.project)
    follow_up_leftovers()

    assert GpuDay.objects.get().gpu_s == Run.objects.get().gpu_s > 0
