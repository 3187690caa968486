import re
from urllib.parse import urlsplit

import pytest
from django.test import Client

from tests.support.smtp import text_of


@pytest.fixture
def link(site, inbox):
    site.configure('notify = ["Perf@example.org", "other@example.org"]')
    site.open_alert(site.repository.commit())
    # From the raw header, as mail programs read it.
    url = re.search(rb"^List-Unsubscribe: <(\S+)>", inbox.envelopes[0].content, re.M)[1].decode()
    assert url in text_of(inbox.mails[0])
    assert inbox.mails[0]["List-Unsubscribe-Post"] == "List-Unsubscribe=One-Click"
    inbox.envelopes.clear()
    return urlsplit(url).path


def test_one_click_stops_that_address_alone(site, inbox, link):
    answer = Client(enforce_csrf_checks=True).post(link, {"List-Unsubscribe": "One-Click"})
    assert answer.status_code == 200
    site.project.alerts.get().resolve(None)
    site.open_alert(site.repository.commit())
    assert inbox.recipients == ["other@example.org"] * 2


def test_a_scanner_that_follows_the_link_changes_nothing(site, link):
    assert "Unsubscribe" in site.client.get(link).text
    assert not site.project.unsubscribed.exists()


def test_it_can_be_undone(site, inbox, link):
    site.client.post(link)
    site.client.post(link, {"undo": ""})
    site.open_alert(site.repository.commit())
    assert "Perf@example.org" in inbox.recipients


def test_an_altered_link_does_nothing(site, link):
    assert site.client.post(link.replace("/unsubscribe/", "/unsubscribe/x")).status_code == 404
    assert not site.project.unsubscribed.exists()
