"""Pause and remove a project, forget a worker, and restore a suite."""

import json
from datetime import timedelta

import pytest
from click.testing import CliRunner
from django.apps import apps
from django.utils import timezone

from dashboard.actions.projects import save_project
from dashboard.commands.project import command
from dashboard.models import Point, Project, Trial, Worker
from dashboard.scheduling.tracking import track
from tests.support.site import words_of
from tests.support.stored import suite_text

PAGE = "/projects/toy/"


@pytest.fixture
def cli(monkeypatch):
    monkeypatch.setattr("dashboard.bootstrap.start_django", lambda: None)
    monkeypatch.delenv("PERFCI_SERVICE_URL", raising=False)
    return lambda *args, **options: CliRunner().invoke(command, args, **options)


def test_a_paused_projects_runs_wait_until_it_resumes(site, cli):
    site.queue(1)
    site.maintainer.post(f"{PAGE}pause/")
    assert site.worker.claim() is None
    assert json.loads(cli("list", "--json").stdout)["items"][0]["paused"]

    assert cli("resume", "toy").stdout == "Resumed toy.\n"

    assert site.worker.claim()


@pytest.mark.parametrize("answer", ["n\n", ""])
def test_nothing_is_removed_without_a_yes(site, cli, answer):
    site.add(1)
    assert "cannot be undone" in words_of(site.maintainer.get(f"{PAGE}remove/"))
    assert "--yes" in str(cli("remove", "toy", input=answer).exception)
    assert Project.objects.exists()


def test_removing_leaves_no_row_and_no_file(site, cli, django_capture_on_commit_callbacks):
    site.measure(1, 1.3)
    folder = Trial.objects.first().folder
    folder.mkdir(parents=True, exist_ok=True)
    assert site.project.alerts.exists()

    with django_capture_on_commit_callbacks(execute=True):
        assert cli("remove", "toy", "--yes").exit_code == 0

    models = apps.get_app_config("dashboard").get_models(include_auto_created=True)
    left = {model.__name__ for model in models if model.objects.exists()}
    assert left == {"User", "Token", "Worker", "Testbed"}
    assert not folder.parent.exists()
    assert not site.project.mirror.path.exists()


def test_removing_spares_another_project_of_the_repository(
    site, django_capture_on_commit_callbacks
):
    site.measure(1)
    other, _ = save_project(suite_text(site.repository, name="other"), "perfci.toml", None)
    track(other, "main")
    site.worker.drain()
    points = Point.objects.filter(series__project=other).count()

    with django_capture_on_commit_callbacks(execute=True):
        site.maintainer.post(f"{PAGE}remove/")

    assert Point.objects.count() == points > 0
    assert other.mirror.has(site.commits[0])


def test_a_worker_is_forgotten_only_once_it_holds_no_run_or_is_gone(site):
    site.measure(1)
    points = Point.objects.count()
    track(site.project, site.repository.commit())
    site.worker.claim()
    url = f"/workers/{Worker.objects.get().pk}/forget/"
    assert "is working on run" in words_of(site.maintainer.post(url, follow=True))

    Worker.objects.update(seen_at=timezone.now() - timedelta(hours=1))
    site.maintainer.post(url)

    assert (Worker.objects.count(), Point.objects.count()) == (0, points)


def test_an_earlier_suite_is_shown_and_restored_and_that_can_be_undone(site):
    site.add(1)
    edited = f"{site.suite}rounds = 7\n"
    for _ in range(2):
        site.maintainer.post(f"{PAGE}settings/", {"text": edited})
    url = f"{PAGE}suites/{site.project.earlier_suites.get().pk}/"
    assert url in site.maintainer.get(f"{PAGE}settings/").text
    assert "-rounds = 7" in words_of(site.maintainer.get(url))

    site.maintainer.post(url)

    assert Project.objects.get().suite_text == site.suite
    assert site.project.earlier_suites.latest("pk").text == edited


@pytest.mark.parametrize(("repo", "folder"), [(".", "."), ("..", "ci"), ("repo", "..")])
def test_a_suite_with_a_relative_repository_can_be_saved(site, repo, folder):
    site.repository.commit("first", {"a.py": ""})
    path = site.repository.path
    (path / folder).mkdir(exist_ok=True)
    text = suite_text(site.repository).replace(str(path), repo)
    save_project(text, "perfci.toml", path / folder)

    site.maintainer.post(f"{PAGE}settings/", {"text": f"{text}rounds = 7\n"})

    suite = Project.objects.get().suite
    assert (suite.project.repo, suite.scenarios["chat"].rounds) == (str(path.resolve()), 7)
