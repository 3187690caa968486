import pytest

from dashboard.github.check_status import headline_of, statuses_of
from dashboard.models import Check, Run
from dashboard.pipeline.attempts import end_attempt
from perfci.wire.results import Failure, RunResult
from tests.support.reporting import measured
from tests.support.scripted_worker import ScriptedWorker

REFUSED = Failure(stage="warm-up", cause="not-served", reason="HTTP 400: no images", arm="base")


def check(site, slower_pct):
    site.configure(scenario='workloads = ["plain", "long-answers", "schema", "images"]')
    head = site.propose()["head"]["sha"]
    claim = ScriptedWorker().claim()
    for held in (claim, *claim.beside):
        run = Run.objects.get(pk=held.run)
        workload = run.plan.scenario.standard_workload
        result = measured(run.plan, slower_pct=slower_pct.get(workload, 0))
        if workload == "images":
            result = RunResult(state="failed", failure=REFUSED)
        end_attempt(run, held.attempt, result)
    site.settle()
    return head


def test_a_pull_request_gets_one_sentence_one_grid_and_one_profile(site, github):
    head = check(site, {"long-answers": 10, "schema": 40})
    status, (comment,) = github.status_of(head), github.comments.values()
    assert status["state"] == "failure"
    assert status["description"].startswith("Regressed in schema (and 1 more workload): ")
    assert comment["body"].count("| workload |") == 1
    assert "Left out images" in comment["body"]
    assert [run.scenario for run in Run.objects.filter(kind="profile")] == ["chat-schema"]


def test_a_workload_that_is_left_out_does_not_hold_a_pull_request_back(site, github):
    status = github.status_of(check(site, {}))
    assert (status["state"], status["description"]) == ("success", "Unchanged in all 3 workloads")


@pytest.mark.slow
def test_the_grids_sentence_says_that_the_suite_has_changed_since(site):
    check(site, {})
    site.configure(scenario='workloads = ["plain", "schema"]\nengine_args = "--enforce-eager"')
    headline = headline_of(statuses_of(Check.objects.get()))
    assert headline == "Unchanged in all 2 workloads (with an earlier suite)"
