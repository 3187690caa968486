import pytest

from perfci.wire.results import RunResult, Verdict
from tests.support.scripted_worker import api_client


def health():
    return api_client("read").get("/api/v1/projects/toy").json()["health"]


def test_with_no_project_it_says_how_to_add_one(site):
    assert "perfci project add perfci.toml" in site.read("/")


def test_a_project_that_was_never_measured_is_not_healthy(site):
    site.queue(1, 1)

    assert health() == "unmeasured"
    assert "0 running, 2 queued" in site.read("/")


def test_it_says_how_far_behind_the_newest_commit_is(site):
    site.worker.noise = type(site.worker.noise)(1e-6)
    site.measure(1.25, 1.1, scenario="max_overhead_pct = 50")

    assert health() == "healthy"
    assert "budget 50% mean TTFT 22.00 ms 10.0% slower than plain" in site.read("/")


@pytest.mark.slow
def test_an_open_alert_is_told_with_its_commit_and_cause(site):
    site.measure(1, 1.3, 1.3)

    assert health() == "regressed"
    assert f"Regressed at {site.commits[1][:7]}" in site.read("/")
    assert "Cause: step is slow" in site.read("/")


def test_a_newest_commit_that_failed_is_never_healthy(site):
    site.measure(1, {"broken": True})

    assert health() == "failed"
    assert f"could not be measured at {site.commits[1][:7]} syntax error" in site.read("/")


def test_an_older_failure_does_not_count(site):
    site.measure({"broken": True}, 1)

    assert health() == "healthy"


def test_an_unresolved_investigation_is_shown_as_such(site):
    undecided = RunResult(state="done", verdict=Verdict(outcome="inconclusive", rounds=30))
    site.worker.interfere = lambda plan: undecided if plan.kind == "compare" else None
    site.measure(1, 1.3)
    investigation = site.project.investigations.get()

    assert health() == "unresolved"
    for page in ("/", "/projects/toy/", "/alerts/", f"/investigations/{investigation.pk}/"):
        assert "unresolved" in site.read(page).lower()
        assert investigation.note in site.read(page)
