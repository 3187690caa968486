import pytest

from dashboard.scheduling.queue import cancel_run
from dashboard.scheduling.tracking import track
from perfci.errors import BadInput
from tests.support.scripted_worker import ScriptedWorker, commit_at_speed


def shas(runs):
    return [run.commit.sha for run in runs]


def test_a_range_is_its_first_parent_commits_and_is_never_queued_twice(add, repository):
    project = add()
    repository.git("tag", "v1")
    repository.git("checkout", "-qb", "topic")
    repository.commit("on the side", {"side": ""})
    repository.git("checkout", "-q", "main")
    direct = repository.commit("direct")
    repository.git("merge", "--no-ff", "-m", "merge", "topic")

    runs, already = track(project, "v1..main")

    assert (shas(runs), already) == ([direct, repository.git("rev-parse", "main")], 0)
    runs, already = track(project, "..")
    assert (shas(runs), already) == ([repository.git("rev-parse", "v1")], 2)


def test_a_commit_off_the_branch_is_measured_and_has_no_position(add, repository):
    project = add()
    repository.git("checkout", "-qb", "topic")
    repository.commit("on the side")

    [run], _ = track(project, "topic")

    assert (run.commit.subject, run.commit.position) == ("on the side", None)


def test_a_failed_commit_is_queued_again_only_when_asked_and_a_cancelled_one_always(
    add, repository
):
    project = add()
    commit_at_speed(repository, broken=True)
    cancel_run(track(project, "main")[0][0], "not now")
    assert len(track(project, "main")[0]) == 1
    ScriptedWorker().drain()

    assert track(project, "main") == ([], 1)
    assert len(track(project, "main", retry=True)[0]) == 1


def test_a_scenario_for_pull_requests_alone_is_tracked_only_by_name(add):
    project = add(scenario='[scenarios.quick]\nsubject = "plain"\non = "pull_request"')

    assert [run.scenario for run in track(project, "main")[0]] == ["chat"]
    assert [run.scenario for run in track(project, "main", ["quick"])[0]] == ["quick"]
    with pytest.raises(BadInput, match='did you mean "quick"'):
        track(project, "main", ["quik"])


@pytest.mark.parametrize(
    "revisions", ["nope", "nope..main", "main..main", "--all", "main...main", "WORKTREE", "a\0", ""]
)
def test_a_bad_revision_is_refused_and_queues_nothing(add, revisions):
    project = add()

    with pytest.raises(BadInput):
        track(project, revisions)
    assert not project.runs.exists()
