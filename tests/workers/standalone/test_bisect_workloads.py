import numpy as np

from perfci.analysis.verdicts import verdict_of
from perfci.wire.diagnosis import Diagnosis
from perfci.wire.results import RunResult
from tests.support.plans import TOY_SUITE
from tests.support.simulated_trials import Noise, run_trials
from workers.standalone import runner
from workers.standalone.bisect import bisect_commits


def test_each_culprit_is_searched_for_once_in_the_workload_that_shows_it_best(
    toy_repository, tmp_path, monkeypatch
):
    commits = [toy_repository.commit(files={"n": str(number)}) for number in range(9)]
    # By workload: the commit from which it is slower, and how much.
    faults = {"logprobs": (3, 1.5), "schema": (3, 2.0), "penalties": (7, 1.4)}

    def result_of(plan):
        if plan.kind == "profile":
            return RunResult(state="done", diagnosis=Diagnosis())
        since, factor = faults.get(plan.scenario.standard_workload, (0, 1))
        sides = {"head": plan.head, "base": plan.base}
        arms = {a: factor if commits.index(sha) >= since else 1 for a, sha in sides.items() if sha}
        trials = run_trials(plan, arms, np.random.default_rng(plan.seed), Noise(0.2))
        return RunResult(state="done", trials=trials, verdict=verdict_of(plan, trials))

    monkeypatch.setattr(
        runner, "run_rounds", lambda orders, *_, **__: [result_of(each.plan) for each in orders]
    )
    text = TOY_SUITE.partition("[scenarios.chat.workload]")[0].replace('reference = "plain"', "")
    (tmp_path / "perfci.toml").write_text(text + f"workloads = {['plain', *faults]}")
    host = runner.Standalone(tmp_path / "perfci.toml", (), "none")

    steps = bisect_commits(host, commits[0], commits[-1]).steps

    assert {name: [each.culprit for each in step.findings] for name, step in steps.items()} == {
        "chat-schema": [commits[3]],
        "chat-penalties": [commits[7]],
    }
