"""`git pull` makes a merge whose second parent is the branch's old tip. It rewrites nothing."""

import pytest

from dashboard.scheduling.pushes import queue_push
from tests.support.scripted_worker import commit_at_speed


def pull_and_push(watched, start, files):
    repository = watched.repository
    repository.git("switch", "-qc", "mine", start)
    repository.commit("My work", files)
    repository.git("merge", "-q", "--no-edit", "main")
    repository.git("branch", "-M", "mine", "main")
    queue_push(watched.project)
    watched.work()
    return repository.git("rev-parse", "main")


def charted(watched):
    series = watched.project.series.get(metric="tpot_p50_ms", role="subject")
    return [point.commit.sha for point in series.on_branch()]


@pytest.mark.slow
def test_an_alert_keeps_its_culprit_even_through_a_later_forced_push(watched):
    watched.commit(1, 1, 1.2)
    watched.add()
    watched.track()
    unseen = commit_at_speed(watched.repository, 1.2)

    merge = pull_and_push(watched, watched.commits[1], {"notes.txt": "harmless"})

    assert charted(watched) == [*watched.commits, unseen, merge]
    assert watched.project.commits.get(sha=merge).parent == unseen
    watched.repository.git("commit", "--amend", "-qm", "Reworded")
    queue_push(watched.project)
    watched.work()
    [alert] = watched.alerts()
    assert (alert.culprit.sha, alert.state) == (watched.commits[2], "open")
    assert [each.event for each in alert.history.all()] == ["opened"]
    assert charted(watched)[:-1] == [*watched.commits, unseen]


def test_a_merge_that_regresses_is_compared_with_the_old_tip(watched):
    watched.commit(1, 1, 1)
    watched.add()
    watched.track()

    merge = pull_and_push(watched, watched.commits[0], {"speed.json": '{"subject": 1.3}'})

    [alert] = watched.alerts()
    assert (alert.good.sha, alert.culprit.sha) == (watched.commits[2], merge)
