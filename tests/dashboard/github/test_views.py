from xml.etree import ElementTree

import pytest

from dashboard.models import Project, User
from tests.support import webhooks
from tests.support.reporting import DID_NOT_BUILD
from tests.support.scripted_worker import ScriptedWorker


def test_deliveries_show_what_each_caused_with_names_as_text(site):
    site.deliver("push", webhooks.push(site.root, site.repository.commit()))
    site.deliver("push", webhooks.push(site.root, site.root, "refs/heads/<script>x</script>"))
    site.client.force_login(User.objects.create(username="someone", is_maintainer=True))

    page = site.client.get("/deliveries/").text
    assert f'href="/runs/{site.runs()[0].pk}/"' in page
    assert "&lt;script&gt;x" in page
    assert "Queued 1 run" not in site.client.get("/deliveries/?state=ignored").text


@pytest.mark.parametrize("path", ["/deliveries/", "/outbox/"])
def test_neither_a_visitor_nor_a_viewer_sees_the_operators_pages(site, path):
    Project.objects.update(public=True)
    assert site.client.get(path).status_code == 302
    site.client.force_login(User.objects.create(username="viewer"))
    assert site.client.get(path).status_code == 403


def test_the_badge_is_green_only_for_what_was_measured_and_is_well(site):
    def words():
        answer = site.client.get("/projects/toy/badge.svg")
        assert "no-cache" in answer["Cache-Control"]
        return ElementTree.fromstring(answer.content).get("aria-label").removeprefix("perfci: ")

    def push():
        head = site.repository.commit()
        site.deliver("push", webhooks.push("0" * 40, head))
        return head

    Project.objects.update(public=True)
    assert words() == "not measured"
    push()
    site.work(DID_NOT_BUILD)
    assert words() == "last run failed"
    head = push()
    ScriptedWorker().drain()
    assert words() == "no regressions"
    site.open_alert(head)
    assert words() == "1 open alert"


def test_a_scenario_that_passes_does_not_hide_one_that_failed_from_the_badge(site):
    site.configure(scenario='[scenarios.long]\nsubject = "toy"\nworkload = { requests = 99 }')
    Project.objects.update(public=True)
    site.deliver("push", webhooks.push("0" * 40, site.root))
    site.work(DID_NOT_BUILD)
    site.work()

    assert "last run failed" in site.client.get("/projects/toy/badge.svg").text


def test_a_private_project_has_no_public_badge(site):
    assert site.client.get("/projects/toy/badge.svg").status_code in (302, 404)
