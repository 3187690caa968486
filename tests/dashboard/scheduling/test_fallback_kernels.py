from dashboard.models import Run, Series
from dashboard.scheduling.tracking import track
from tests.support.scripted_worker import ScriptedWorker


def test_a_run_on_fallback_kernels_shares_no_series_with_the_usual_ones(add, repository):
    project, worker = add(), ScriptedWorker(gpus=1, gpu="A100")
    track(project, "main")
    worker.drain()
    track(project, repository.commit())
    claim = worker.claim()
    result = worker.simulate(claim)

    for trial in result.trials:
        worker.put(claim, "trial", trial.model_copy(update={"missing_kernels": ("FlashInfer",)}))
    worker.put(claim, "result", result)

    usual, fallback = (run.testbed.name for run in Run.objects.order_by("pk"))
    assert fallback == f"{usual}, without FlashInfer"
    assert {series.points.count() for series in Series.objects.all()} == {1}
