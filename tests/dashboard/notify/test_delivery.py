import json
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from django.utils import timezone

from dashboard.models import Outbox, User
from dashboard.notify import delivery
from dashboard.outbox.posting import post
from tests.support.processes import eventually


@pytest.fixture
def slack(settings):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.texts += [sent["text"]] if server.status == 200 else []
            self.send_response(server.status)
            self.send_header("Retry-After", "120")
            self.end_headers()

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.texts, server.status = [], 200
        settings.SLACK_URL = f"http://127.0.0.1:{server.server_port}/services/hidden"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def stuck(site, inbox):
    site.configure('notify = ["full@example.org", "perf@example.org"]')
    inbox.refusing["full@example.org"] = "452 Mailbox <is> full"
    site.open_alert(site.repository.commit())
    return Outbox.objects.get(sent_at=None)


@pytest.mark.slow
def test_a_refused_mail_delays_no_other_and_is_tried_until_it_is_taken(site, inbox, stuck):
    for _ in range(30):
        site.settle()
    stuck.refresh_from_db()
    assert timedelta(minutes=9) < stuck.next_try_at - timezone.now() <= timedelta(minutes=10)

    inbox.refusing.clear()
    delivery.send_due("mail")
    assert inbox.recipients == ["perf@example.org"]
    site.settle()
    site.settle()
    assert inbox.recipients == ["perf@example.org", "full@example.org"]


def test_the_page_shows_what_is_stuck_and_a_maintainer_can_discard_it(site, stuck):
    Outbox.objects.update(created_at=timezone.now() - timedelta(hours=1))
    assert site.client.post(f"/outbox/{stuck.pk}/discard/").status_code == 403

    site.client.force_login(User.objects.create(username="someone", is_maintainer=True))
    page = site.client.get("/outbox/").text
    assert ">stuck<" in page
    assert "452 Mailbox &lt;is&gt; full" in page
    assert "Nothing waits" in site.client.post(f"/outbox/{stuck.pk}/discard/", follow=True).text


def test_a_message_being_sent_is_left_alone_by_a_second_scheduler(site, inbox, stuck, monkeypatch):
    send_alert = delivery.SENDERS["alert"]

    def while_another_looks(message):
        delivery.send_due("mail")
        send_alert(message)

    inbox.refusing.clear()
    monkeypatch.setitem(delivery.SENDERS, "alert", while_another_looks)
    site.settle()
    assert inbox.recipients.count("full@example.org") == 1


def test_a_slow_sender_keeps_its_message_past_one_lease(transactional_db, settings, monkeypatch):
    def send_slowly(message):
        eventually(lambda: Outbox.objects.get().held_until > message.held_until)

    settings.LEASE_S = 1
    monkeypatch.setitem(delivery.SENDERS, "slack", send_slowly)
    post("slow", "slack", "slack", payload={})

    delivery.send_due("slack")

    assert Outbox.objects.get().sent_at


def test_slack_hears_of_an_alert_and_its_recovery_with_nobody_mentioned(site, slack):
    alert = site.open_alert(site.repository.commit("<!channel> @here & <https://example.org|x>"))
    alert.resolve(alert.bad)
    site.settle()
    opened, recovered = slack.texts
    assert "6.7% slower since" in opened
    assert "&lt;!channel&gt; @\u200bhere &amp; &lt;https" in opened
    assert f"<{alert.url}|" in opened
    assert "Recovered at" in recovered


def test_slack_hears_no_recovery_of_an_alert_that_it_never_heard_of(site, slack, settings):
    url, settings.SLACK_URL = settings.SLACK_URL, ""
    alert = site.open_alert(site.repository.commit())
    settings.SLACK_URL = url
    alert.resolve(alert.bad)
    site.settle()
    assert slack.texts == []


def test_slacks_limit_is_obeyed_and_its_url_is_never_shown(site, slack):
    slack.status = 429
    site.open_alert(site.repository.commit())
    message = Outbox.objects.get()
    assert message.next_try_at - timezone.now() > timedelta(seconds=60)
    assert "429" in message.last_error
    assert "hidden" not in message.last_error
