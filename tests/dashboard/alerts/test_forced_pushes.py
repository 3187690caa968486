import pytest

from dashboard.models import Point
from dashboard.scheduling.pushes import queue_push
from dashboard.scheduling.tracking import track
from perfci.system.git import git


@pytest.fixture
def regressed(watched):
    watched.commit(1, 1, 1.2, 1.2)
    watched.add()
    watched.track()
    return watched


def rebase_onto_a_new_commit(watched, after):
    """Put a commit after position `after`, and return the branch as it then is."""
    repository = watched.repository
    repository.git("reset", "--hard", watched.commits[after])
    repository.commit("Slip in", {"notes.txt": "new"})
    repository.git("cherry-pick", *watched.commits[after + 1 :])
    return repository.git("rev-list", "--reverse", "main").split()


def push(watched, *git_args):
    watched.repository.git(*git_args)
    queue_push(watched.project)
    return watched.work()


def force_push_a_commit(watched, after, speed):
    """Put one commit in place of all after `after`, and return the plans that this led to."""
    watched.repository.git("reset", "--hard", after)
    watched.commit(speed)
    queue_push(watched.project)
    return watched.work()


def charted(watched):
    series = watched.project.series.get(metric="tpot_p50_ms", role="subject")
    return [point.commit.sha for point in series.on_branch()]


@pytest.mark.slow
def test_an_alert_follows_its_patch_and_history_is_neither_lost_nor_misordered(regressed):
    points_before = set(Point.objects.values_list("pk", flat=True))
    branch = rebase_onto_a_new_commit(regressed, after=1)

    queue_push(regressed.project)
    regressed.work()

    [alert] = regressed.alerts()
    assert (alert.good.sha, alert.culprit.sha, alert.state) == (branch[2], branch[3], "open")
    assert charted(regressed) == branch
    assert points_before < set(Point.objects.values_list("pk", flat=True))
    git("gc", "-q", "--prune=now", cwd=regressed.project.mirror.path)
    assert regressed.project.mirror.has(regressed.commits[3])


@pytest.mark.slow
def test_a_reworded_commit_keeps_its_point(regressed):
    regressed.repository.git("commit", "--amend", "-m", "Reworded")

    queue_push(regressed.project)

    assert charted(regressed)[-1] == regressed.repository.git("rev-parse", "main")


@pytest.mark.slow
def test_an_alert_resolves_when_its_culprit_is_forced_away(regressed):
    force_push_a_commit(regressed, after=regressed.commits[1], speed=1)

    [alert] = regressed.alerts()
    assert (alert.state, alert.resolved_by.sha) == ("resolved", regressed.commits[-1])


@pytest.mark.slow
def test_an_alert_resolves_when_the_branch_is_only_wound_back(regressed):
    regressed.repository.git("reset", "--hard", regressed.commits[1])

    queue_push(regressed.project)
    regressed.work()

    assert regressed.alerts()[0].state == "resolved"


@pytest.mark.slow
def test_a_culprit_that_is_rebased_in_mid_investigation_is_named_as_it_now_is(watched):
    watched.commit(1, 1.2)
    watched.add()
    track(watched.project, "..")
    for _ in watched.commits:
        watched.worker.carry_out(watched.worker.claim())
    branch = rebase_onto_a_new_commit(watched, after=0)

    queue_push(watched.project)
    watched.work()

    assert [alert.culprit.sha for alert in watched.alerts()] == [branch[2]]


@pytest.mark.parametrize("dropped", ["the fix", "the culprit, for a while"])
@pytest.mark.slow
def test_an_alert_reopens_when_a_forced_push_undoes_its_recovery(regressed, dropped):
    if dropped == "the fix":
        regressed.commit(1)
        regressed.track()
    else:
        push(regressed, "reset", "--hard", regressed.commits[1])
    assert regressed.alerts()[0].state == "resolved"

    push(regressed, "reset", "--hard", regressed.commits[3])

    [alert] = regressed.alerts()
    assert (alert.state, alert.culprit.sha) == ("open", regressed.commits[2])
    assert "rewritten" in alert.history.get(event="reopened").note

    regressed.commit(1)
    regressed.track()
    assert regressed.alerts()[0].resolved_by.sha == regressed.commits[-1]


@pytest.mark.slow
def test_a_fix_that_is_only_amended_reopens_nothing(regressed):
    regressed.commit(1)
    regressed.track()

    plans = force_push_a_commit(regressed, after="HEAD~1", speed=1.001)

    assert [plan.kind for plan in plans] == ["track"]
    assert regressed.alerts()[0].state == "resolved"


@pytest.mark.slow
def test_a_breach_alerts_again_when_its_fix_is_dropped(watched):
    watched.commit(1.2)
    watched.add("max_overhead_pct = 5")
    watched.track()
    watched.commit(1)
    watched.track()

    push(watched, "reset", "--hard", "HEAD~1")

    assert [alert.state for alert in watched.alerts()] == ["resolved", "open"]


@pytest.mark.slow
def test_an_alert_moves_to_its_amended_culprit(regressed):
    force_push_a_commit(regressed, after=regressed.commits[1], speed=1.21)

    [alert] = regressed.alerts()
    assert (alert.state, alert.culprit.sha) == ("open", regressed.commits[-1])


@pytest.mark.parametrize("triage", ["accept", "mark_false_alarm"])
@pytest.mark.slow
def test_a_settled_alert_whose_culprit_is_gone_takes_in_no_later_regression(regressed, triage):
    getattr(regressed.alerts()[0], triage)()
    push(regressed, "reset", "--hard", regressed.commits[1])
    regressed.commit(1, 1.6)

    regressed.track()

    _, new = regressed.alerts()
    assert (new.state, new.culprit.sha) == ("open", regressed.commits[-1])


@pytest.mark.slow
def test_a_reopened_alert_resolves_when_its_fix_is_pushed_back(regressed):
    regressed.commit(1)
    regressed.track()

    for at, state in [(3, "open"), (4, "resolved")]:
        push(regressed, "reset", "--hard", regressed.commits[at])
        assert regressed.alerts()[0].state == state


@pytest.mark.slow
def test_a_fix_that_is_rebased_stands_though_the_tip_is_slow_for_another_reason(regressed):
    regressed.commit(1, 1.3)
    regressed.track()
    branch = rebase_onto_a_new_commit(regressed, after=0)

    queue_push(regressed.project)
    regressed.work()

    fixed = regressed.alerts()[0]
    assert fixed.resolved_by.sha == branch[5]
    assert not fixed.history.filter(event="reopened").exists()
