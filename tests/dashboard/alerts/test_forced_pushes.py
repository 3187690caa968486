import pytest

from dashboard.models import Point
from dashboard.scheduling.pushes import queue_push
from dashboard.scheduling.tracking import track
from perfci.git import git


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


def charted(watched):
    series = watched.project.series.get(metric="tpot_p50_ms", role="subject")
    return [point.commit.sha for point in series.on_branch()]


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


def test_a_reworded_commit_keeps_its_point(regressed):
    regressed.repository.git("commit", "--amend", "-m", "Reworded")

    queue_push(regressed.project)

    assert charted(regressed)[-1] == regressed.repository.git("rev-parse", "main")


def test_an_alert_resolves_when_its_culprit_is_forced_away(regressed):
    regressed.repository.git("reset", "--hard", regressed.commits[1])
    regressed.commit(1)

    queue_push(regressed.project)
    regressed.work()

    [alert] = regressed.alerts()
    assert (alert.state, alert.resolved_by.sha) == ("resolved", regressed.commits[-1])


def test_an_alert_resolves_when_the_branch_is_only_wound_back(regressed):
    regressed.repository.git("reset", "--hard", regressed.commits[1])

    queue_push(regressed.project)
    regressed.work()

    assert regressed.alerts()[0].state == "resolved"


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
