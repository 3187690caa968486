"""What holds of every page."""

import re

import pytest
from django.core.cache import cache
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from dashboard.models import Project, Token, User
from tests.support.long_history import long_history, pages_of
from tests.support.site import words_of

INSIDERS_ONLY = {"fleet", "settings", "account"}


@pytest.fixture
def project(site):
    return long_history(commits=3, scenarios=1)


def pages(project):
    return {name: url for name, url in pages_of(project).items() if "API" not in name}


def files(project):
    named = pages_of(project)
    run = named["track run"]
    return [
        *(f"{named['trends']}chart.{kind}" for kind in ("svg", "png", "csv")),
        *(f"{run}report.md", f"{run}charts/ttft.svg", f"{named['alert']}report.md"),
        f"{named['trial']}server.log",
    ]


def changes(project):
    named, waiting = pages_of(project), project.runs.filter(state="queued").first()
    return [
        *(f"{named['trends']}{path}/" for path in ("compare", "track", "settings", "visibility")),
        *(f"/runs/{waiting.pk}/cancel/", f"/runs/{waiting.pk}/retry/", named["alert"]),
        *("/add-project/", "/tokens/", f"/tokens/{Token.objects.first().pk}/revoke/"),
        *("/people/", f"/people/{User.objects.first().pk}/"),
    ]


def test_a_visitor_learns_nothing_of_a_private_project(site, project):
    for url in [*pages(project).values(), *files(project), "/projects/absent/"]:
        answer = site.visitor.get(url, follow=True)
        assert "long" not in words_of(answer), url
        assert url == "/alerts/" or answer.request["PATH_INFO"] == "/sign-in/", url


@pytest.mark.slow
def test_a_visitor_reads_a_public_project_but_not_its_suite_or_the_fleet(site, project):
    site.maintainer.post("/projects/long/visibility/", {"public": "yes"})

    for name, url in [*pages(project).items(), *enumerate(files(project))]:
        answer = site.visitor.get(url)
        assert answer.status_code == (302 if name in INSIDERS_ONLY else 200), url
        assert not answer.streaming or answer.getvalue()


def test_only_a_maintainer_changes_anything(site, project):
    Project.objects.update(public=True)
    careless = Client(enforce_csrf_checks=True)
    careless.force_login(User.objects.get(is_maintainer=True))

    for url in changes(project):
        for client in (site.visitor, site.viewer, careless):
            assert client.post(url, {"state": "accepted"}).status_code == 403, url


def test_with_no_account_ones_own_machine_reads_but_changes_nothing(site, project, settings):
    settings.LOOPBACK_ONLY = True
    urls = changes(project)
    User.objects.all().delete()
    owner = Client(headers={"Host": "127.0.0.1:8000"})

    assert owner.get("/projects/long/").status_code == owner.get("/fleet/").status_code == 200
    assert owner.get("/projects/absent/").status_code == 404
    assert {owner.post(url).status_code for url in urls} == {403}


@pytest.mark.slow
def test_every_page_says_simulated_and_needs_no_inline_code_or_other_host(site, project):
    for url in [*pages(project).values(), "/people/", "/add-project/", "/no-such-page/"]:
        answer = site.maintainer.get(url)
        assert re.search("Simulated .*every figure is made up", words_of(answer)), url
        assert "default-src 'none'" in answer["Content-Security-Policy"]
        assert "unsafe" not in answer["Content-Security-Policy"]
        assert not re.search(
            r'<style|<script(?![^>]*src="/)| style=| on\w+="|src="http', answer.text
        )


@pytest.mark.slow
def test_no_page_asks_more_of_the_database_as_history_grows(site):
    site.maintainer.defaults["HTTP_AUTHORIZATION"] = f"Bearer {Token.issue('test')}"
    site.maintainer.get("/api/v1/projects")

    def queries(project):
        counts = {}
        for name, url in pages_of(project).items():
            cache.clear()
            with CaptureQueriesContext(connection) as made:
                assert site.maintainer.get(url).status_code == 200, url
            counts[name] = len(made)
        return counts

    short = queries(long_history(commits=60, scenarios=2, name="short"))

    assert queries(long_history(commits=200, scenarios=4)) == short
