import pytest

from dashboard.models import User
from dashboard.scheduling.tracking import track
from perfci.wire.results import RunResult, Verdict

BUDGET = "max_overhead_pct = 5"
TWO_BUDGETS = """max_overhead_pct = {}
[scenarios.long]
subject = "toy"
reference = "plain"
workload.output_tokens = 999
max_overhead_pct = {}
"""


@pytest.fixture
def breached(watched):
    watched.commit(1.2)
    watched.add(BUDGET)
    watched.track()
    return watched


@pytest.mark.slow
def test_the_very_first_run_can_breach_the_budget(breached):
    [alert] = breached.alerts()
    assert (alert.kind, alert.bad.sha) == ("budget", breached.commits[0])
    assert (alert.run.kind, alert.run.base, alert.run.verdict.budget) == (
        "compare",
        None,
        "breached",
    )
    assert alert.causes


def test_an_overhead_within_budget_costs_no_further_run(watched):
    watched.commit(1.03)
    watched.add(BUDGET)

    assert [plan.kind for plan in watched.track()] == ["track"]


@pytest.mark.slow
def test_a_breach_alerts_once_until_it_clears(breached):
    breached.commit(1.2, 1.2)
    assert {plan.kind for plan in breached.track()} == {"track"}

    breached.commit(1, 1.2)
    breached.track()

    first, second = (alert for alert in breached.alerts() if alert.kind == "budget")
    assert (first.state, first.resolved_by.position) == ("resolved", 3)
    assert (second.state, second.bad.position) == ("open", 4)


@pytest.mark.slow
def test_an_accepted_breach_stays_accepted_when_it_clears_and_the_next_alerts(breached):
    breached.alerts()[0].accept()
    breached.commit(1.2, 1, 1.2)

    breached.track()

    states = [alert.state for alert in breached.alerts() if alert.kind == "budget"]
    assert states == ["accepted", "open"]


def test_backfill_raises_no_breach_that_is_over(watched):
    watched.commit(1.2, 1)
    watched.add(BUDGET)

    watched.track(1, 0)

    assert watched.alerts() == []


@pytest.mark.parametrize(("budget_pct", "state"), [(30, "resolved"), (10, "open")])
def test_raising_the_budget_far_enough_clears_the_breach_and_thanks_no_commit(
    breached, budget_pct, state
):
    breached.add(f"max_overhead_pct = {budget_pct}")

    assert breached.work() == []
    assert [(alert.state, alert.resolved_by) for alert in breached.alerts()] == [(state, None)]


def test_tightening_the_budget_needs_no_new_commit(watched):
    watched.commit(1.2)
    watched.add("max_overhead_pct = 30")
    watched.track()

    watched.add(BUDGET)
    watched.work()

    assert [alert.kind for alert in watched.alerts()] == ["budget"]


@pytest.mark.slow
def test_a_budget_that_is_put_back_is_breached_again_and_keeps_its_assignee(breached):
    assignee = User.objects.create(username="ada")
    breached.alerts()[0].assign(None, assignee)

    for budget in ("max_overhead_pct = 30", BUDGET):
        breached.add(budget)
        breached.work()

    assert [alert.state for alert in breached.alerts()] == ["resolved", "open"]
    assert breached.alerts()[1].assignee == assignee


@pytest.mark.parametrize("budgets_pct", [(30, 5), (5, 30)])
@pytest.mark.slow
def test_a_breach_stands_while_any_scenario_is_over_its_budget(watched, budgets_pct):
    watched.commit(1.2)
    watched.add(TWO_BUDGETS.format(5, 5))
    watched.track()

    watched.add(TWO_BUDGETS.format(*budgets_pct))

    assert [alert.state for alert in watched.alerts()] == ["open"]


@pytest.mark.slow
def test_an_accepted_regression_does_not_excuse_the_breach_of_a_later_budget(watched):
    watched.commit(1, 1, 1.2)
    watched.add(BUDGET)
    watched.track()
    watched.alerts()[0].accept()

    for budget_pct in (30, 10):
        watched.add(f"max_overhead_pct = {budget_pct}")
        watched.work()

    assert [each.event for each in watched.alerts()[-1].history.all()] == ["opened"]


@pytest.mark.slow
def test_a_breach_is_announced_once_it_holds_a_scenario_that_nobody_was_told_of(watched):
    watched.commit(1.04, 1.04, 1.3)
    watched.add(TWO_BUDGETS.format(10, 1))

    for revisions, scenario, event in [("..", "chat", "held back"), ("main", "long", "announced")]:
        track(watched.project, revisions, [scenario])
        watched.work()
        assert watched.project.alerts.get(kind="budget").history.last().event == event


@pytest.mark.slow
def test_removing_the_budget_clears_the_breach(breached):
    breached.add()

    [alert] = breached.alerts()
    assert (alert.state, alert.resolved_by) == ("resolved", None)


@pytest.mark.parametrize("budget", ["kept", "undecided"])
def test_an_unconfirmed_breach_is_not_pursued_over_and_over(watched, budget):
    answer = RunResult(state="done", verdict=Verdict(outcome="regressed", rounds=9, budget=budget))
    watched.worker.interfere = lambda plan: answer if plan.kind == "compare" else None
    watched.commit(1.06)
    watched.add(BUDGET)
    plans = watched.track()
    watched.commit(1.06, 1.06)

    plans += watched.track()

    assert [plan.kind for plan in plans].count("compare") == 1
    assert watched.alerts() == []
