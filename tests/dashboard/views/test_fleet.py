from datetime import timedelta

import pytest
from django.utils import timezone

from dashboard.models import Run, Testbed, Worker
from dashboard.summaries.fleet import reasons_for_waiting
from tests.support.scripted_worker import ScriptedWorker, api_client
from tests.support.site import signed_in


def test_with_no_worker_it_says_how_to_add_one(site):
    site.queue(1)

    assert "perfci worker" in site.read("/fleet/")
    assert "No worker is connected." in site.read("/fleet/")


@pytest.mark.parametrize(
    ("needs", "reason"),
    [
        ({"gpus": 5, "gpus_optional": False}, "It needs 5 GPUs, and no worker has over 2."),
        ({"trusted": False}, "no worker that fits has a sandbox"),
        ({"required_testbed": "elsewhere"}, "no worker there is connected"),
    ],
)
def test_the_reason_for_waiting_is_why_the_worker_is_refused(site, needs, reason):
    site.queue(1)
    if "required_testbed" in needs:
        needs = {"required_testbed": Testbed.objects.create(name="elsewhere")}
    Run.objects.update(**needs)

    assert ScriptedWorker(gpus=2).claim() is None
    assert reason in site.read("/fleet/")


def test_a_run_waits_for_a_busy_worker_and_not_for_an_absent_one(site):
    _, waiting = site.queue(1, 1)
    site.worker.claim()
    assert reasons_for_waiting([waiting]) == ["Every worker that fits is busy."]

    Worker.objects.update(seen_at=timezone.now() - timedelta(hours=1))

    assert reasons_for_waiting([waiting]) == ["No worker is connected."]


def test_a_run_goes_only_to_a_worker_with_all_its_labels(site):
    (run,) = site.queue(1, scenario='labels = ["NVLink", "a100"]')

    assert ScriptedWorker(labels=["a100"]).claim() is None
    assert "labels that it needs: a100, nvlink." in site.read("/fleet/")
    assert ScriptedWorker(labels=["quiet", "nvlink", "a100"]).claim().run == run.pk


def test_a_drained_worker_finishes_its_run_and_takes_no_more_until_resumed(site):
    first, second = site.queue(1, 1)
    held, pk = site.worker.claim(), Worker.objects.get().pk
    assert api_client("read").post(f"/api/v1/workers/{pk}/drain").status_code == 403

    assert api_client().post(f"/api/v1/workers/{pk}/drain").status_code == 204
    site.worker.carry_out(held)

    assert Run.objects.get(pk=first.pk).state == "done"
    assert site.worker.claim() is None
    assert "Every worker that fits is drained." in site.read("/fleet/")
    signed_in("operator", is_maintainer=True).post(f"/workers/{pk}/resume/")
    assert site.worker.claim().run == second.pk


def test_gpu_hours_are_time_held_times_gpus_held(site):
    site.queue(1, 1, scenario="instances = 2")
    worker = ScriptedWorker(gpus=4)
    for hours in (1, 2):
        held = worker.claim()
        Run.objects.filter(pk=held.run).update(started_at=timezone.now() - timedelta(hours=hours))
        worker.carry_out(held)

    assert "toy 6.0 6.0 6.0 none" in site.read("/fleet/")
