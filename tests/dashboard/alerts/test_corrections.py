"""A slow or noisy host must neither hide a regression nor cost runs without end."""

import pytest

from dashboard.models import Point
from dashboard.models.fields import as_json
from dashboard.scheduling.reviews import review_again
from dashboard.scheduling.tracking import track
from perfci.wire.results import Change, Plan, RunResult, Verdict
from tests.support.scripted_worker import ScriptedWorker
from tests.support.simulated_trials import TPOT

TTFT = "ttft_p50_ms"
WATCH = f'watch = ["{TPOT}"]\n'


def carry_out_next(watched, slowdown):
    """Carry out the next run on a host that slows head, or both sides of a comparison."""
    held = watched.worker.claim()
    result = watched.worker.simulate(held)
    trials = [
        trial.model_copy(update={"metrics": {TPOT: trial.metrics[TPOT] * slowdown}})
        for trial in result.trials
    ]
    typical = {arm: {TPOT: each[TPOT] * slowdown} for arm, each in result.verdict.typical.items()}
    verdict = result.verdict.model_copy(update={"typical": typical})
    watched.worker.interfere = lambda plan: RunResult(state="done", trials=trials, verdict=verdict)
    watched.worker.carry_out(held)
    watched.worker.interfere = lambda plan: None
    return Plan(**held.plan)


def push(watched, level, slowdown=1, slow_runs=9):
    """Return the plans that a new commit leads to. The first `slow_runs` meet the slowdown."""
    watched.commit(level)
    track(watched.project, "main")
    plans = []
    while len(plans) < slow_runs and watched.project.runs.filter(state="queued").exists():
        plans.append(carry_out_next(watched, slowdown))
    return plans + watched.work()


def value_at(position):
    points = Point.objects.filter(series__role="subject", series__metric=TPOT)
    return points.get(commit__position=position).value


@pytest.fixture
def healthy(watched):
    watched.commit(*[1] * 7)
    watched.add(WATCH)
    watched.track()
    return watched


@pytest.mark.slow
def test_the_trials_that_clear_a_commit_correct_its_point_for_good(healthy):
    push(healthy, 1, slowdown=1.44, slow_runs=1)
    review_again(healthy.project)
    healthy.work()
    assert value_at(7) == pytest.approx(20, rel=0.01)

    push(healthy, 1.44, slow_runs=0)

    assert [alert.culprit.position for alert in healthy.alerts()] == [8]
    assert len(healthy.mails()) == 1


@pytest.mark.slow
def test_a_level_that_stays_worse_is_pursued_though_the_host_was_slow_throughout(healthy):
    push(healthy, 1, slowdown=1.44)
    assert (value_at(6), value_at(7)) == pytest.approx((20, 28.8), rel=0.01)

    for _ in range(5):
        push(healthy, 1.44, slow_runs=0)

    assert [alert.culprit.position for alert in healthy.alerts()] == [8]


def regressed(change_pct):
    return Change(change_pct=change_pct, low_pct=2, high_pct=50, outcome="regressed")


def undecided(high_pct):
    return Change(change_pct=high_pct / 2, low_pct=-1, high_pct=high_pct, outcome="inconclusive")


@pytest.mark.parametrize(
    ("changes", "state", "culprits"),
    [
        ({TPOT: regressed(3)}, "open", [9, 8]),
        ({TPOT: regressed(44)}, "false_alarm", [9, 8]),
        ({TPOT: regressed(44)}, "open", [9]),
        # The run ended at another metric's regression, before this one was decided.
        ({TTFT: regressed(44), TPOT: undecided(50)}, "open", [9]),
        ({TTFT: regressed(44), TPOT: undecided(4)}, "open", [9, 8]),
    ],
)
@pytest.mark.slow
def test_only_a_real_alert_of_its_size_explains_a_level_that_stays_worse(
    healthy, changes, state, culprits
):
    push(healthy, 1, slowdown=1.44)
    # A step in the overhead would give the culprit away at once.
    healthy.project.series.filter(role="overhead").delete()
    for _ in range(2):
        push(healthy, 1.44, slow_runs=0)
    project, tip = healthy.project, healthy.project.tip()
    search = project.investigations.get()
    search.runs.update(
        verdict_json=as_json(Verdict(outcome="regressed", rounds=9, metrics=changes))
    )
    parent = project.commits.get(position=8)
    later = project.alerts.create(kind="regression", state=state, good=parent, bad=tip, culprit=tip)
    later.investigations.add(search)
    later.evidence.add(search.runs.last())

    push(healthy, 1.44, slow_runs=0)

    assert [alert.culprit.position for alert in healthy.alerts()] == culprits


@pytest.mark.slow
def test_a_host_that_stays_slow_costs_a_few_comparisons_in_all(healthy):
    plans = [plan for _ in range(10) for plan in push(healthy, 1, slowdown=1.3)]

    assert [plan.kind for plan in plans].count("compare") <= 3
    assert healthy.alerts() == []


def test_a_slow_first_launch_does_not_hide_a_step_at_the_second_commit(watched):
    watched.commit(1, 1.2)
    watched.add(WATCH + 'rounds = "auto"')
    track(watched.project, "..")
    carry_out_next(watched, 1.2)

    watched.work()

    assert [alert.culprit.position for alert in watched.alerts()] == [1]


@pytest.mark.slow
def test_an_overhead_that_sits_on_its_budget_is_checked_once_at_most(watched):
    watched.worker = ScriptedWorker(noise_pct=1)
    watched.commit(*[1.05] * 7)
    watched.add("max_overhead_pct = 5")

    assert [plan.kind for plan in watched.track()].count("compare") <= 1


@pytest.mark.slow
def test_a_noisy_testbed_is_searched_at_the_size_that_it_can_resolve(watched):
    watched.worker = ScriptedWorker(noise_pct=4)
    watched.commit(*[1] * 6, 1.4)
    watched.add(WATCH + "rounds = 5")

    confirming = [plan for plan in watched.track() if plan.kind == "compare"][-1]

    assert 4 < confirming.scenario.min_effect_pct_of(TPOT) < 10
    assert [alert.culprit.position for alert in watched.alerts()] == [6]


@pytest.mark.slow
def test_an_inconclusive_run_that_rules_out_the_suspected_size_settles_it(healthy):
    change = Change(change_pct=1, low_pct=-6, high_pct=8, outcome="inconclusive")
    verdict = Verdict(outcome="inconclusive", rounds=30, metrics={TPOT: change})
    result = RunResult(state="done", verdict=verdict)
    healthy.worker.interfere = lambda plan: result if plan.kind == "compare" else None
    healthy.commit(1.3)

    assert [plan.kind for plan in healthy.track()] == ["track", "compare"]
    assert healthy.project.investigations.get().state == "dismissed"
