import numpy as np
import pytest

from dashboard.models import Run
from perfci.analysis.verdicts import verdict_of
from perfci.wire.results import Failure, RunResult
from tests.support.simulated_trials import Noise, run_trials

WORKLOADS = 'workloads = ["plain", "schema", "logprobs", "images"]'
REFUSED = RunResult(
    state="failed", failure=Failure(stage="warm-up", cause="not-served", reason="no", arm="head")
)


@pytest.mark.slow
def test_a_culprit_of_several_workloads_is_one_search_in_the_one_that_shows_it_best(watched):
    watched.commit(*[1.0] * 8)
    watched.add(WORKLOADS)
    factors = {"plain": 1.15, "schema": 1.6, "logprobs": 1.3}

    def answer(plan):
        workload = plan.scenario.standard_workload
        if workload == "images" or plan.kind == "profile":
            return REFUSED if workload == "images" else None
        sides = {"head": plan.head, "base": plan.base}
        arms = {
            arm: factors[workload] if watched.commits.index(sha) >= 8 else 1
            for arm, sha in sides.items()
            if sha
        }
        trials = run_trials(plan, arms, np.random.default_rng(plan.seed), Noise(0.2))
        return RunResult(state="done", trials=trials, verdict=verdict_of(plan, trials))

    watched.worker.interfere = answer
    watched.track()
    watched.commit(1.0, 1.0)
    watched.track(8)
    watched.track(9)

    (alert,) = watched.alerts()
    assert alert.culprit.sha == watched.commits[8]
    assert [each.scenario for each in watched.project.investigations.all()] == ["chat-schema"]
    assert len(watched.mails()) == 1


def test_a_tracked_commit_that_refuses_what_an_earlier_one_served_has_failed(watched):
    watched.commit(1.0, 1.0)
    watched.add(WORKLOADS)
    refused = {"images": watched.commits, "schema": watched.commits[1:]}
    watched.worker.interfere = lambda plan: (
        REFUSED if plan.head in refused.get(plan.scenario.standard_workload, ()) else None
    )
    watched.track(0)
    watched.track(1)
    failed = Run.objects.filter(commit__sha=watched.commits[1], state="failed")
    assert {run.scenario: run.outcome for run in failed} == {
        "chat-images": "left-out",
        "chat-schema": "failed",
    }
