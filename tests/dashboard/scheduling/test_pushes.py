from datetime import timedelta

import pytest
from django.utils import timezone

from dashboard.models import Priority, Project, Run
from dashboard.scheduling import pushes
from dashboard.scheduling.daily import queue_daily_runs
from dashboard.scheduling.pushes import (
    poll_project,
    projects_due,
    queue_push,
    touches_watched_paths,
)
from dashboard.scheduling.tracking import track
from perfci.suite import model as suites
from tests.support.scripted_worker import ScriptedWorker


def poll_projects():
    for pk in projects_due():
        poll_project(pk)


def measured():
    return [plan.head for plan in ScriptedWorker().drain()]


def let_a_day_pass():
    then = timezone.now() - timedelta(hours=25)
    Project.objects.update(created_at=then, polled_at=then)
    Run.objects.update(queued_at=then)
    Run.objects.exclude(ended_at=None).update(started_at=then, ended_at=then)


def test_the_newest_commit_goes_first_and_the_rest_fill_in_behind_it(add, repository):
    project = add()
    earlier = [repository.commit() for _ in range(2)]
    queue_push(project)
    later = repository.commit()

    assert len(queue_push(project)) == 1
    assert queue_push(project) == []
    assert measured() == [later, earlier[1], earlier[0]]


@pytest.mark.slow
def test_workers_that_fall_behind_skip_old_pushes_but_never_what_was_tracked(
    add, repository, monkeypatch
):
    monkeypatch.setattr(pushes, "MAX_BACKLOG", 1)
    project = add()
    asked_for, skipped = repository.commit(), repository.commit()
    queue_push(project)
    track(project, asked_for)
    *_, before_tip, tip = (repository.commit() for _ in range(4))

    queue_push(project)

    assert sorted(measured()) == sorted([asked_for, before_tip, tip])
    assert project.runs.get(state="cancelled").commit.sha == skipped


def test_a_delivery_names_its_own_commits_though_the_branch_has_moved_on(add, repository):
    before, first, after, _ = (repository.commit() for _ in range(4))

    runs = queue_push(add(), before, after)

    assert {run.commit.sha for run in runs} == {first, after}


def test_polling_makes_up_for_a_lost_delivery_though_a_later_one_came(add, repository):
    project = add()
    unheard, heard = repository.commit(), repository.commit()

    assert [run.commit.sha for run in queue_push(project, unheard, heard)] == [heard]
    assert [run.commit.sha for run in queue_push(project)] == [unheard]


def test_only_scenarios_that_are_on_push_follow_pushes(add, repository):
    project = add(scenario='[scenarios.big]\nsubject = "plain"\non = ["nightly", "manual"]')
    repository.commit()

    assert [run.scenario for run in queue_push(project)] == ["chat"]


def test_a_commit_that_touches_no_watched_path_is_not_measured(add, repository):
    project = add(project='ignore_paths = ["docs"]')
    code = repository.commit(files={"engine.py": "", "docs/a.md": "a"})
    repository.commit(files={"docs/a.md": "b"})

    assert [run.commit.sha for run in queue_push(project)] == [code]


@pytest.mark.parametrize(
    ("path", "watched"),
    [
        ("src/deep/engine.py", True),
        ("src/README.md", False),
        ("setup.py", True),
        ("srcs/engine.c", False),
        ("README.md", False),
    ],
)
def test_globs_match_as_people_write_them(path, watched):
    options = suites.ProjectTable(
        name="a", repo="b", paths=("src/", "**/*.py"), ignore_paths=("*.md",)
    )

    assert touches_watched_paths(options, [path]) == watched


def test_polling_starts_from_the_tip_and_then_finds_what_is_pushed(add, repository):
    tip = repository.commit()
    add()
    poll_projects()
    pushed = repository.commit()

    poll_projects()
    assert measured() == [tip]
    let_a_day_pass()
    poll_projects()
    assert measured() == [pushed]


def test_polling_can_be_turned_off(add):
    add(project="poll_s = 0")

    poll_projects()

    assert not Run.objects.exists()


def test_a_repository_out_of_reach_is_recorded_until_it_is_back(add, repository):
    add()
    away = repository.path.rename(repository.path.with_name("away"))
    poll_projects()
    assert "cannot fetch" in Project.objects.get().poll_error

    away.rename(repository.path)
    let_a_day_pass()
    poll_projects()
    assert Project.objects.get().poll_error == ""


def test_a_tip_that_has_waited_a_day_goes_before_pull_requests(add, repository):
    project = add()
    repository.commit()
    [run] = queue_push(project)
    queue_daily_runs()
    assert Run.objects.get().priority > Priority.PULL_REQUEST

    let_a_day_pass()
    queue_daily_runs()
    newer = repository.commit()
    queue_push(project)

    first = project.runs.order_by("priority").first()
    assert (first.commit.sha, first.priority) == (newer, Priority.OVERDUE_TIP)
    assert Run.objects.get(pk=run.pk).priority == Priority.BACKFILL


def test_a_tip_that_path_filters_passed_over_is_measured_within_a_day_and_once(add, repository):
    project = add(project='paths = ["src"]')
    tip = repository.commit(files={"README": ""})
    assert queue_push(project) == []

    for expected in ([tip], []):
        let_a_day_pass()
        queue_daily_runs()
        assert measured() == expected


def test_a_nightly_scenario_runs_once_a_day(add, repository):
    project = add(scenario='on = "nightly"')
    let_a_day_pass()
    queue_daily_runs()
    assert len(measured()) == 1

    tip = repository.commit()
    queue_push(project)
    queue_daily_runs()
    assert measured() == []
    let_a_day_pass()
    queue_daily_runs()
    assert measured() == [tip]
