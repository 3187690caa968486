import pytest

from dashboard.models import Run, Testbed, Worker
from dashboard.scheduling.queue import plan_for, queue_run
from dashboard.summaries.fleet import reasons_for_waiting
from tests.support.scripted_worker import ScriptedWorker

SIMULATED = 'device = "simulated"'


def queue(project, testbed=None, **plan):
    planned = plan_for(project, project.suite.scenarios["chat"], "track", project.tip().sha, **plan)
    return queue_run(project, planned, trigger="manual", priority=40, testbed=testbed)


@pytest.mark.parametrize("gpu", [None, "A100"])
def test_a_simulated_run_goes_to_any_worker_takes_no_gpu_time_and_has_the_cpus_testbed(add, gpu):
    queue(add(scenario=SIMULATED))

    ScriptedWorker(gpus=8 if gpu else 0, gpu=gpu, cpu="EPYC").drain()

    run = Run.objects.get()
    assert (run.state, run.gpu_s, run.testbed.name) == ("done", 0, "EPYC (1 CPUs), no GPU")
    assert {point.series.testbed for point in run.points.all()} == {run.testbed}


@pytest.mark.parametrize(("scenario", "fits"), [(SIMULATED, True), ("", False)])
def test_a_gpu_host_stands_for_its_cpu_only_on_the_simulated_device(add, scenario, fits):
    ScriptedWorker(cpu="EPYC").claim()
    queue(add(scenario=scenario), testbed=Testbed.objects.get())

    assert ScriptedWorker(gpus=1, gpu="A100", cpu="Xeon").claim() is None
    assert bool(ScriptedWorker(gpus=1, gpu="A100", cpu="EPYC").claim()) == fits


@pytest.mark.parametrize("scenario", ["", "gpus_per_instance = 2", 'labels = ["a", "b"]'])
@pytest.mark.parametrize("offer", [{}, {"gpus": 2, "labels": ("a",)}, {"labels": ("b", "c", "a")}])
def test_the_reason_for_waiting_agrees_with_what_a_claim_does(add, scenario, offer):
    worker = ScriptedWorker(**offer)
    worker.claim()
    run = queue(add(scenario=scenario))

    is_said_to_fit = reasons_for_waiting([run])[0].startswith("A worker that fits is free")

    assert Worker.objects.count() == 1
    assert bool(worker.claim()) == is_said_to_fit
