"""A mail says what is true when it leaves, to those that it is for."""

from datetime import timedelta
from urllib.parse import urlsplit

import pytest
from django.utils import timezone

from dashboard.actions import outbox
from dashboard.actions.people import change_user
from dashboard.actions.triage import Triage, triage
from dashboard.doctor.channels import check_messages
from dashboard.doctor.service import check_service
from dashboard.models import Outbox, Subscription, User
from dashboard.notify.recipients import unsubscribe_url
from dashboard.scheduling.heartbeats import beat
from tests.support.smtp import text_of

NOTIFY = 'notify = ["perf@example.org"]'


def leave(site, inbox):
    """Let the mail that waited leave. A copy for a new address takes a second turn."""
    inbox.start()
    site.settle()
    site.settle()


def test_subject_body_and_author_follow_a_corrected_culprit(site, inbox):
    site.configure(f"{NOTIFY}\nnotify_author = true")
    site.repository.git("commit", "--allow-empty", "-m", "True", "--author", "T <t@example.org>")
    true = site.repository.git("rev-parse", "main")
    inbox.stop()
    alert = site.open_alert(measured := site.repository.commit())

    triage(alert, None, Triage(culprit=true))
    leave(site, inbox)

    assert inbox.recipients == ["perf@example.org", "t@example.org"]
    for mail in inbox.mails:
        assert true[:7] in mail["Subject"]
        assert measured[:7] not in mail["Subject"]
        assert f"Commit: {true}" in text_of(mail)
        assert f"were measured at {measured[:7]}" in text_of(mail)
    assert all(true[:7] in each.subject for each in Outbox.in_state("sent"))


def test_a_false_alarm_that_waited_says_so(site, inbox):
    site.configure(NOTIFY)
    inbox.stop()
    site.open_alert(site.repository.commit()).mark_false_alarm()
    leave(site, inbox)
    assert inbox.mails[0]["Subject"].startswith("[toy] false alarm: ")
    assert "marked a false alarm" in text_of(inbox.mails[0], "html")


def test_trying_one_mail_again_sends_no_other(site, inbox):
    site.configure(NOTIFY)
    inbox.refusing["perf@example.org"] = "550 No such user"
    site.open_alert(site.repository.commit())
    inbox.refusing.clear()
    Subscription.start(User.objects.create(username="new", email="new@example.org"), site.project)

    assert outbox.send_again(Outbox.objects.get().pk)
    site.settle()
    site.settle()

    assert inbox.recipients == ["perf@example.org"]


def test_mail_that_waited_follows_a_corrected_typo_in_the_suite(site, inbox):
    site.configure('notify = ["pref@example.org"]')
    inbox.stop()
    site.open_alert(site.repository.commit())
    site.configure(NOTIFY)
    leave(site, inbox)
    assert inbox.recipients == ["perf@example.org"]


@pytest.mark.parametrize("first_address", ["", "old@example.org"])
def test_an_assignment_reaches_the_address_that_the_account_gets(site, inbox, first_address):
    bo = User.objects.create(username="bo", email=first_address)
    inbox.stop()
    triage(site.open_alert(site.repository.commit()), None, Triage(assignee="bo"))
    site.settle()

    change_user(bo, None, "bo@example.org")
    leave(site, inbox)
    change_user(bo, None, "later@example.org")
    site.settle()

    assert inbox.recipients == ["bo@example.org"]
    assert "Assigned to you" in inbox.mails[0]["Subject"]


def test_a_disabled_account_gets_nothing_through_the_suite(site, inbox):
    site.configure('notify = ["Gone@example.org", "team@example.org"]\nnotify_author = true')
    for name in ("gone", "author", "team"):
        User.objects.create(username=name, email=f"{name}@example.org", is_active=False)
    User.objects.create(username="colleague", email="team@example.org")
    site.open_alert(site.repository.commit())
    assert inbox.recipients == ["team@example.org"]


@pytest.mark.parametrize("had_subscribed", [True, False])
def test_subscribing_again_restores_what_there_was_and_no_more(site, had_subscribed):
    user = User.objects.create(username="author", email="Author@example.org")
    if had_subscribed:
        Subscription.start(user, site.project)
    link = urlsplit(unsubscribe_url(site.project, "author@example.org")).path

    site.client.post(link)
    site.client.post(link)
    assert not user.subscriptions.exists()
    site.client.post(link, {"undo": ""})

    assert user.subscriptions.exists() == had_subscribed
    assert not site.project.unsubscribed.exists()


def test_a_refused_sender_loses_no_mail_and_everything_says_so(site, inbox):
    site.configure(NOTIFY)
    site.project.public = True
    site.project.save()
    beat("scheduler")
    inbox.refusing_senders = "553 5.7.1 <perfci@localhost>: not owned by user"

    site.open_alert(site.repository.commit())

    health = site.client.get("/healthz")
    assert (health.status_code, health.json()["problem"]) == (503, "mail cannot be sent")
    assert next(check_messages(None, False)).state == "failed"
    failed = [each.name for each in check_service(None, False) if each.state == "failed"]
    assert {"outbox", "mail"} <= set(failed)

    visitors_page = site.client.get("/projects/toy/").text
    assert "Mail cannot be sent" in visitors_page
    assert "not owned" not in visitors_page

    inbox.refusing_senders = ""
    site.settle()
    assert inbox.recipients == ["perf@example.org"]
    assert site.client.get("/healthz").status_code == 200


@pytest.mark.parametrize(
    ("reply", "state", "is_healthy"),
    [
        ("553 5.7.1 <p@x>: Sender address rejected: not owned by user", "waiting", False),
        ("550 5.1.0 <p@x>: Sender address rejected: User unknown", "waiting", False),
        ("554 5.7.1 <perf@example.org>: Relay access denied", "waiting", False),
        ("550 relay not permitted", "waiting", False),
        ("550 5.1.1 <sender@example.org>: Recipient address rejected: User unknown in relay "
         "recipient table", "dropped", True),
        ("550 <relay@example.org> is unknown", "dropped", True),
        ("504 5.5.2 <me@laptop>: Recipient address rejected: need a domain", "dropped", True),
        ("452 4.2.2 Mailbox full", "waiting", True),
        ("451 4.3.0 Temporary system problem", "waiting", False),
    ],
)  # fmt: skip
def test_only_a_mailbox_that_is_gone_drops_a_mail(site, inbox, reply, state, is_healthy):
    site.configure(NOTIFY)
    beat("scheduler")
    inbox.refusing["perf@example.org"] = reply
    site.open_alert(site.repository.commit())
    Outbox.objects.update(created_at=timezone.now() - timedelta(minutes=6))
    assert Outbox.objects.get().state == state
    assert site.client.get("/healthz").json()["ok"] == is_healthy
