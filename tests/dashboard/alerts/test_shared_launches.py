"""Where the workloads of one launch meet testbeds, budgets and recoveries."""

import numpy as np
import pytest

from dashboard.models import Alert
from perfci.analysis.verdicts import verdict_of
from perfci.wire.results import Failure, RunResult
from tests.support.simulated_trials import Noise, run_trials

REFUSED = RunResult(
    state="failed", failure=Failure(stage="warm-up", cause="not-served", reason="no", arm="head")
)


def script(watched, factors, **of_each_trial):
    """`factors` gives each served workload's slowness at each commit."""

    def answer(plan):
        own = factors.get(plan.scenario.standard_workload)
        if own is None or plan.kind == "profile":
            return REFUSED if own is None else None
        sides = {"head": plan.head, "base": plan.base}
        arms = {arm: own[watched.commits.index(sha)] for arm, sha in sides.items() if sha}
        if plan.base is None:
            arms["head-reference"] = 1
        trials = run_trials(plan, arms, np.random.default_rng(plan.seed), Noise(0.2))
        trials = tuple(each.model_copy(update=of_each_trial) for each in trials)
        return RunResult(state="done", trials=trials, verdict=verdict_of(plan, trials))

    watched.worker.interfere = answer


def land(watched, count):
    for _ in range(count):
        watched.commit(1.0)
        watched.track(-1)


@pytest.mark.slow
def test_fallback_kernels_are_judged_though_the_last_workload_is_left_out(watched):
    watched.commit(1.0)
    watched.add('workloads = ["plain", "images"]')
    script(watched, {"plain": [1, 1, 1, 1.5]}, missing_kernels=("flashinfer",))
    watched.track()
    land(watched, 3)

    assert [alert.culprit.sha for alert in watched.alerts()] == [watched.commits[3]]


@pytest.mark.slow
def test_one_mail_tells_of_a_regression_that_takes_every_workload_over_budget(watched):
    watched.commit(1.0)
    watched.add('workloads = ["plain", "schema"]\nmax_overhead_pct = 10')
    script(watched, {"plain": [1, 1, 1, 1.3], "schema": [1, 1, 1, 1.6]})
    watched.track()
    land(watched, 3)

    assert sorted(alert.kind for alert in watched.alerts()) == ["budget", "regression"]
    assert len(watched.mails()) == 1


@pytest.mark.slow
def test_a_fix_that_leaves_another_workload_slow_opens_the_alert_again(watched):
    watched.commit(1.0)
    watched.add('workloads = ["plain", "schema", "logprobs"]')
    fixed = [1, 1, 1, 1.2, 1, 1, 1]
    script(
        watched,
        {"plain": [1, 1, 1, *[1.3] * 4], "schema": [1, 1, 1, 1.6, 1, 1, 1], "logprobs": fixed},
    )
    watched.track()
    land(watched, 4)
    assert watched.alerts()[0].state == Alert.State.RESOLVED

    land(watched, 2)

    (alert,) = watched.alerts()
    assert alert.state == Alert.State.OPEN
    assert {each.scenario for each in alert.investigations.all()} == {"chat-schema", "chat-plain"}
