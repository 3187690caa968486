"""A project follows its repository through a deepened clone and a corrected branch."""

from dashboard.actions.projects import save_project
from dashboard.scheduling.pushes import queue_push
from dashboard.scheduling.tracking import track
from tests.support.repositories import Repository
from tests.support.stored import suite_text


def test_a_shallow_clone_that_is_deepened_gains_its_history(db, repository, tmp_path):
    shas = [repository.commit(f"Change {n}") for n in range(4)]
    repository.git("clone", "-q", "--depth=1", repository.path.as_uri(), str(tmp_path / "clone"))
    clone = Repository(tmp_path / "clone")
    project = save_project(suite_text(clone), "perfci.toml", None)[0]

    clone.git("fetch", "-q", "--unshallow")

    assert queue_push(project) == []
    stored = project.commits.order_by("position").values_list("sha", "parent")
    assert list(stored) == list(zip(shas, ["", *shas], strict=False))


def test_commits_pushed_while_the_branch_was_wrong_are_queued(add, repository):
    add()
    repository.git("branch", "-m", "trunk")
    pushed = {repository.commit(f"Change {n}") for n in range(2)}

    project = add(project='branch = "trunk"')
    queue_push(project)

    assert {run.commit.sha for run in project.runs.all()} == pushed


def test_a_range_across_a_pull_merge_holds_the_commits_that_are_charted(add, repository):
    project, root = add(), repository.git("rev-parse", "main")
    charted = repository.commit("Pushed first", {"a.py": ""})
    queue_push(project)
    project.runs.all().delete()
    repository.git("reset", "-q", "--hard", root)
    repository.commit("Made meanwhile", {"b.py": ""})
    repository.git("merge", "-q", "--no-edit", charted)

    runs, _ = track(project, f"{root}..main")

    assert {run.commit.sha for run in runs} == {charted, repository.git("rev-parse", "main")}
