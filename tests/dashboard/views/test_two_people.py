"""A form that was opened before someone else's change undoes none of it."""

import re
from html import unescape

import pytest

from dashboard.models import Alert, Project, Token, User
from tests.support.site import words_of

SETTINGS = "/projects/toy/settings/"
LINK = "https://example.org/issues/1"


def hidden_fields(page):
    pairs = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page.text)
    return {name: unescape(value) for name, value in pairs}


@pytest.fixture
def alert(site):
    site.measure(1, 1, 1.3)
    return site.project.alerts.get()


def as_opened(site, alert):
    """The triage form's fields, as a browser would send them untouched."""
    was = hidden_fields(site.maintainer.get(alert.get_absolute_url()))
    return was | {name: was[f"was_{name}"] for name in ("issue_url", "assignee", "culprit")}


def test_a_new_address_does_not_bring_back_a_disabled_account(site):
    url = f"/people/{User.objects.get(username='viewer').pk}/"
    opened = {"role": "viewer", "was_role": "viewer", "was_email": "viewer@example.org"}
    site.maintainer.post(url, {"role": "disabled"})

    site.maintainer.post(url, opened | {"email": "new@example.org"})

    viewer = User.objects.get(username="viewer")
    assert (viewer.is_active, viewer.email) == (False, "new@example.org")


def test_two_edits_of_one_role_show_the_conflict(site):
    url = f"/people/{User.objects.get(username='viewer').pk}/"
    site.maintainer.post(url, {"role": "disabled", "was_role": "viewer"})

    page = site.maintainer.post(url, {"role": "maintainer", "was_role": "viewer"}, follow=True)

    assert 'changed the role of viewer to "disabled"' in words_of(page)
    assert not User.objects.get(username="viewer").is_active


def test_a_stale_suite_is_refused_with_what_it_would_lose_and_can_then_be_saved(site):
    site.add(1)
    opened = hidden_fields(site.maintainer.get(SETTINGS))
    theirs, mine = f'{site.suite}[scenarios.code]\nsubject = "toy"\n', f"{site.suite}rounds = 7\n"
    site.maintainer.post(SETTINGS, opened | {"text": theirs})

    page = site.maintainer.post(SETTINGS, opened | {"text": mine})

    assert (page.status_code, Project.objects.get().suite_text) == (409, theirs)
    assert "-[scenarios.code]" in words_of(page)
    site.maintainer.post(SETTINGS, hidden_fields(page) | {"text": mine})
    assert Project.objects.get().suite_text == mine


@pytest.mark.slow
def test_a_note_undoes_no_link_or_assignment(site, alert):
    opened = as_opened(site, alert)
    site.maintainer.post(
        alert.get_absolute_url(), opened | {"issue_url": LINK, "assignee": "viewer"}
    )

    site.maintainer.post(alert.get_absolute_url(), opened | {"note": "Looking."})

    alert.refresh_from_db()
    assert (alert.issue_url, alert.assignee.username) == (LINK, "viewer")
    assert alert.history.last().note == "Looking."


@pytest.mark.parametrize(
    ("theirs", "mine"),
    [
        ({"issue_url": LINK}, {"issue_url": f"{LINK}0"}),
        ({"state": "accepted"}, {"state": "acknowledged"}),
    ],
)
@pytest.mark.slow
def test_a_conflict_on_an_alert_is_shown_and_keeps_the_note(site, alert, theirs, mine):
    opened = as_opened(site, alert)
    site.maintainer.post(alert.get_absolute_url(), opened | theirs)

    page = site.maintainer.post(alert.get_absolute_url(), opened | mine | {"note": "My note."})

    assert "someone else changed" in words_of(page)
    assert "My note." in page.text
    assert Alert.objects.filter(**theirs).exists()


@pytest.mark.slow
def test_a_link_can_be_removed(site, alert):
    alert.link_issue(None, LINK)
    site.maintainer.post(alert.get_absolute_url(), as_opened(site, alert) | {"issue_url": ""})
    assert Alert.objects.get(pk=alert.pk).issue_url == ""


@pytest.mark.slow
def test_a_culprit_can_be_corrected_to_a_commit_on_the_branch(site, alert):
    url, opened = alert.get_absolute_url(), as_opened(site, alert)
    assert "is not the SHA" in words_of(site.maintainer.post(url, opened | {"culprit": "f" * 12}))

    site.maintainer.post(url, opened | {"culprit": site.commits[1][:8].upper()})

    alert.refresh_from_db()
    assert (alert.good.sha, alert.culprit.sha) == tuple(site.commits[:2])


def test_a_token_form_that_is_sent_twice_makes_one_token(site):
    for _ in range(2):
        site.maintainer.post("/tokens/", {"name": "ci", "scope": "read"})
    assert Token.objects.filter(name="ci").count() == 1


def test_a_refused_password_keeps_the_role(site):
    page = site.maintainer.post("/people/", {"name": "bo", "password": "123", "role": "maintainer"})
    assert "<option selected>maintainer" in page.text.partition("Add someone")[2]
