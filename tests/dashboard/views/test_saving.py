"""What a page calls saved is saved, once, and taking it back takes back all of it."""

import re

import pytest
from django.test import Client

from dashboard.api import api
from dashboard.models import Alert, Token, User
from dashboard.pipeline.run_ended import follow_up_leftovers
from dashboard.scheduling.tracking import track
from tests.support.forms import Form
from tests.support.scripted_worker import api_client, commit_at_speed
from tests.support.site import words_of

PASSWORD = "correct horse battery"


def form_at(site, url, button):
    return Form(site.maintainer, site.maintainer.get(url), button)


def press(site, alert, button, **typed):
    return form_at(site, alert.get_absolute_url(), button).send(**typed)


def state_of(alert):
    return Alert.objects.get(pk=alert.pk).state


@pytest.fixture
def alert(site):
    """An alert with no runs behind it, which is all that its form needs."""
    site.add(1, 1, 1)
    good, bad = site.project.commits.order_by("position")[1:]
    return site.project.alerts.create(kind="regression", good=good, bad=bad, culprit=bad)


def test_saving_again_after_a_conflict_saves_the_decision(site, alert):
    mine = form_at(site, alert.get_absolute_url(), "False alarm")
    press(site, alert, "Accept", assignee="viewer")

    refused = mine.send(note="It is noise.", assignee="maintainer")
    assert 'the assignee to "viewer" and the state to "accepted"' in words_of(refused)
    Form(site.maintainer, refused, "Save").send()

    alert.refresh_from_db()
    assert (alert.state, alert.assignee.username) == ("false_alarm", "maintainer")
    assert alert.history.last().note == "It is noise."


def test_a_conflict_on_people_keeps_the_typed_address(site):
    mine = form_at(site, "/people/", "Save viewer")
    form_at(site, "/people/", "Save viewer").send(email="theirs@example.org")

    refused = mine.send(email="mine@example.org")
    Form(site.maintainer, refused, "Save viewer").send()

    assert refused.status_code == 400
    assert User.objects.get(username="viewer").email == "mine@example.org"


@pytest.mark.parametrize("button", ["Save", "Accept"])
def test_a_double_click_stores_one_note(site, alert, button):
    form = form_at(site, alert.get_absolute_url(), button)

    answers = [form.send(note="Looking.", culprit=site.commits[1][:7]) for _ in range(2)]

    assert all("Saved." in words_of(each) for each in answers)
    assert alert.history.filter(note="Looking.").count() == 1


def test_both_halves_of_a_double_click_show_the_tokens_secret(site):
    def secret_in(page):
        return re.search(r'id="secret">(\w+)', page.text)[1]

    form = form_at(site, "/account/", "Create a token")

    [secret] = {secret_in(form.send(name="ci")) for _ in range(2)}

    assert Token.matching(secret) == Token.objects.get(name="ci")
    assert "already" in words_of(form_at(site, "/account/", "Create a token").send(name="ci"))
    Token.matching(secret).revoke()
    assert secret_in(form.send(name="ci")) != secret


@pytest.mark.slow
def test_a_breach_is_accepted_only_while_its_regression_is(site):
    site.measure(1, 1, 2.2, scenario="max_overhead_pct = 30")
    regression, breach = (site.project.alerts.get(kind=each) for each in ("regression", "budget"))
    press(site, breach, "Acknowledge")
    press(site, regression, "Accept")
    assert state_of(breach) == "accepted"

    press(site, regression, "Reopen")
    assert state_of(breach) == "acknowledged"

    press(site, regression, "Accept")
    press(site, breach, "Reopen")
    follow_up_leftovers()
    assert state_of(breach) == "open"


@pytest.mark.slow
def test_reopening_an_alert_that_is_fixed_resolves_it_with_no_new_commit(site):
    site.measure(1, 1, 1.3)
    alert = site.project.alerts.get()
    press(site, alert, "False alarm")
    fix = commit_at_speed(site.repository, 1)
    track(site.project, fix)
    site.worker.drain()

    press(site, alert, "Reopen")
    follow_up_leftovers()
    site.worker.drain()

    alert.refresh_from_db()
    assert (alert.state, alert.resolved_by.sha) == ("resolved", fix)


@pytest.mark.slow
def test_only_a_culprit_that_no_run_confirmed_can_be_emptied(site):
    site.measure(1, 1, 1.3)
    alert = site.project.alerts.get()
    assert "no range to return to" in words_of(press(site, alert, "Save", culprit=""))

    first = site.project.commits.get(position=0)
    finding = alert.finding_json | {"good": first.sha, "culprit": None}
    Alert.objects.update(good=first, culprit=None, finding_json=finding)
    press(site, alert, "Save", culprit=site.commits[1])
    press(site, alert, "Save", culprit="")

    alert.refresh_from_db()
    assert (alert.good, alert.bad.sha, alert.culprit) == (first, site.commits[2], None)


def test_a_misspelt_key_is_refused_by_name(site, alert):
    body = {"note": "Ours.", "asignee": "viewer"}

    answer = api_client().patch(f"/api/v1/alerts/{alert.pk}", body, "application/json")

    assert (answer.status_code, alert.history.count()) == (422, 0)
    assert "asignee" in answer.text


def test_no_route_for_people_ignores_a_key_of_its_body():
    schema = api.get_openapi_schema(path_prefix="/")
    bodies = {
        body["schema"]["$ref"].rpartition("/")[2]
        for operations in schema["paths"].values()
        for each in operations.values()
        if "workers" not in each.get("tags", ())
        for kind, body in each.get("requestBody", {}).get("content", {}).items()
        if kind == "application/json"
    }
    types = schema["components"]["schemas"]

    assert "Triage" in bodies
    assert [name for name in bodies if types[name].get("additionalProperties", True)] == []


def test_a_link_may_name_an_intranet_host_but_only_on_the_web(site, alert):
    for link in ("javascript:alert(1)", "jira/X-1", "https:jira", "https://", "https://a b/"):
        assert "must be a web address" in words_of(press(site, alert, "Save", issue_url=link))

    assert "Saved." in words_of(press(site, alert, "Save", issue_url="https://jira/browse/X-1"))


def test_the_list_names_the_assignee_however_the_name_was_typed(site, alert):
    press(site, alert, "Save", assignee="Viewer")
    assert "Assigned to viewer" in site.read("/alerts/")


def test_a_name_signs_in_in_any_case_and_never_back_to_the_sign_in_page(db):
    User.objects.create_user("vic", password=PASSWORD)
    client = Client()
    page = client.get("/sign-in/?next=/sign-in/%3Fnext%3D/")

    after = Form(client, page, "Sign in").send(username="Vic", password=PASSWORD)

    assert after.redirect_chain == [("/", 302)]
