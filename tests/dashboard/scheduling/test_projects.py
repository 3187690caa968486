import pytest

from dashboard.actions.projects import save_project
from dashboard.models import Project
from dashboard.scheduling.tracking import track
from perfci.errors import BadInput
from tests.support.scripted_worker import ScriptedWorker
from tests.support.stored import suite_text


def test_a_new_project_is_private_and_knows_its_branch_in_order(add, repository):
    repository.commit("second")

    project = add()

    assert not project.public
    assert list(project.commits.order_by("position").values_list("subject", flat=True)) == [
        "first",
        "second",
    ]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('repo = "/', 'repo = "/nowhere/', "cannot fetch"),
        ('name = "toy"', 'name = "toy"\nbranch = "trunk"', 'no branch "trunk"'),
        ('subject = "toy"', 'subject = "toi"', 'did you mean "toy"'),
    ],
)
def test_a_bad_update_leaves_the_stored_suite_as_it_was(add, repository, old, new, complaint):
    text = add().suite_text

    with pytest.raises(BadInput, match=complaint):
        save_project(text.replace(old, new), "perfci.toml", None)
    assert Project.objects.get().suite_text == text


def test_a_change_of_policy_or_of_name_keeps_the_series(add, repository):
    track(add(), "main")
    ScriptedWorker().drain()
    edited = suite_text(repository, scenario="rounds = 9").replace(
        "scenarios.chat", "scenarios.talk"
    )

    project, is_new = save_project(edited, "perfci.toml", None)

    assert not is_new
    assert set(project.series.values_list("scenario", flat=True)) == {"talk"}
    assert track(project, "main") == ([], 1)
