import pytest

from dashboard.models import Run


@pytest.mark.slow
def test_a_tracked_commit_that_takes_only_shorter_requests_has_failed(watched):
    watched.commit(1.0, 1.0, 1.0)
    watched.add('workloads = ["long-prompts"]')
    simulate, halvings = watched.worker.simulate, dict(zip(watched.commits, (1, 1, 2), strict=True))

    def shortened(held):
        result, update = simulate(held), {"halvings": halvings[held.plan["head"]]}
        trials = tuple(trial.model_copy(update=update) for trial in result.trials)
        return result.model_copy(update={"trials": trials})

    watched.worker.simulate = shortened
    for position in range(3):
        watched.track(position)
    (failed,) = Run.objects.filter(state="failed")
    assert (failed.commit.sha, failed.points.count()) == (watched.commits[2], 0)
    assert "length that earlier commits served" in failed.failure.reason
