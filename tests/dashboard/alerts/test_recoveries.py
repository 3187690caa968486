import pytest

from dashboard.scheduling.tracking import track


@pytest.fixture
def regressed(watched):
    watched.commit(1, 1, 1.2)
    watched.add()
    watched.track()
    return watched


@pytest.mark.slow
def test_an_alert_resolves_by_itself_and_names_the_commit_that_fixed_it(regressed):
    regressed.commit(1.2, 1.2, 1, 1, 1)

    regressed.track(7)

    [alert] = regressed.alerts()
    assert (alert.state, alert.resolved_by.sha) == ("resolved", regressed.commits[5])
    assert [event.event for event in alert.history.all()] == ["opened", "resolved"]
    assert len(regressed.mails("recovery")) == 1


@pytest.mark.slow
def test_half_a_fix_resolves_nothing_and_is_checked_once(regressed):
    regressed.commit(1.08, 1.08, 1.08)

    plans = regressed.track()

    assert [plan.kind for plan in plans].count("compare") == 1
    assert regressed.alerts()[0].state == "open"
    regressed.commit(1)
    regressed.track()
    assert regressed.alerts()[0].resolved_by.sha == regressed.commits[-1]


@pytest.mark.slow
def test_a_gain_far_too_small_to_be_the_fix_costs_no_run(regressed):
    regressed.commit(1.15, 1.15, 1.15)

    assert {plan.kind for plan in regressed.track()} == {"track"}


@pytest.mark.slow
def test_a_reference_that_got_slower_is_no_recovery(watched):
    watched.commit(1)
    watched.commit(1, reference=0.8)
    watched.add()
    watched.track()
    watched.commit(1.2, reference=1.2)

    watched.track()

    assert watched.alerts()[0].state == "open"


@pytest.mark.slow
def test_a_regression_that_backfill_finds_already_fixed_resolves_at_once(watched):
    watched.commit(1, 1.2, 1.2, 1, 1)
    watched.add()

    watched.track(4, 3, 2, 1, 0)

    [alert] = watched.alerts()
    assert (alert.culprit.position, alert.resolved_by.position) == (1, 3)


@pytest.mark.slow
def test_an_alert_resolves_only_when_every_scenario_has_recovered(watched):
    watched.commit(1, 1.2)
    watched.add('[scenarios.long]\nsubject = "toy"\nworkload = { output_tokens = 999 }')
    watched.track()
    watched.commit(1)

    track(watched.project, "main", ["chat"])
    watched.work()
    assert watched.alerts()[0].state == "open"
    watched.track()
    assert watched.alerts()[0].state == "resolved"


@pytest.mark.parametrize(("newest", "state"), [(1, "open"), (2, "resolved")])
@pytest.mark.slow
def test_a_scenario_that_confirms_it_late_reopens_it_until_that_recovers_too(
    watched, newest, state
):
    watched.commit(1, 1.2, 1)
    watched.add(
        '[scenarios.long]\nsubject = "toy"\non = ["manual"]\nworkload = { output_tokens = 999 }'
    )
    track(watched.project, "..", ["chat"])
    watched.work()
    assert watched.alerts()[0].state == "resolved"

    track(watched.project, f"..{watched.commits[newest]}", ["long"])
    watched.work()

    [alert] = watched.alerts()
    assert (alert.state, alert.resolved_by is None) == (state, state == "open")
    assert "confirmed in long" in alert.history.get(event="reopened").note


@pytest.mark.slow
def test_an_accepted_regression_costs_no_run_while_it_lasts_or_only_lessens(regressed):
    regressed.alerts()[0].accept()
    regressed.commit(1.2, 1.13, 1.13)

    assert {plan.kind for plan in regressed.track()} == {"track"}


@pytest.mark.slow
def test_an_accepted_regression_records_its_fix_and_mails_nobody(regressed):
    regressed.alerts()[0].accept()
    regressed.commit(1)

    regressed.track()

    [alert] = regressed.alerts()
    assert (alert.state, alert.resolved_by.sha) == ("accepted", regressed.commits[-1])
    assert regressed.mails("recovery") == []
