from datetime import timedelta

import pytest
from django.db.models import F
from django.utils import timezone

from dashboard.models import Notice, Outbox, Project, Worker
from dashboard.notify.notices import review_health
from dashboard.scheduling.tracking import track
from tests.support import webhooks
from tests.support.reporting import DID_NOT_BUILD
from tests.support.smtp import text_of

NOTIFY = 'notify = ["perf@example.org"]'


@pytest.fixture
def after(site, inbox):
    """The subjects of all mail so far, once things have stood as they are for some minutes."""
    site.configure(NOTIFY)

    def wait(minutes):
        review_health()
        Notice.objects.update(seen_at=F("seen_at") - timedelta(minutes=minutes))
        review_health()
        site.settle()
        return [mail["Subject"] for mail in inbox.mails]

    return wait


def fall_silent():
    Worker.objects.update(seen_at=timezone.now() - timedelta(minutes=1))


def test_a_worker_gone_is_told_once_and_again_when_it_is_back(site, inbox, after):
    site.configure(NOTIFY, name="second")
    site.claim()
    fall_silent()
    assert after(4) == []
    assert after(2) == after(600) == ["[perfci] the worker box is gone"]

    site.claim()
    assert after(0) == after(600)
    gone, back = inbox.mails
    assert back["In-Reply-To"] == gone["Message-ID"]
    assert text_of(back).startswith("Cleared")

    fall_silent()
    assert len(after(6)) == 3


def test_a_short_absence_is_no_news(site, after):
    for _ in range(2):
        site.claim()
        after(0)
        fall_silent()
        assert after(4) == []


def test_a_retired_worker_is_not_missed(site, after):
    site.claim()
    fall_silent()
    site.token.revoke()
    assert after(60) == []


def test_a_queue_with_no_worker_is_stalled(site, inbox, after):
    track(site.project, "main")
    assert after(16) == ["[toy] the queue is stalled"]
    assert "No worker is connected" in text_of(inbox.mails[0])
    site.claim()
    assert len(after(0)) == 2


def test_a_queue_behind_a_busy_worker_is_not(site, after):
    site.repository.commit()
    site.repository.commit()
    track(site.project, "main~2..main")
    site.claim()
    assert after(600) == []


def test_a_run_that_no_worker_fits_says_what_it_needs(site, inbox, after):
    site.configure(NOTIFY, "gpus_per_instance = 2")
    track(site.project, "main")
    assert site.claim() is None
    after(16)
    assert "It needs 2 GPUs" in text_of(inbox.mails[0])


@pytest.mark.slow
def test_a_scenario_that_keeps_failing_is_told_until_it_works(site, inbox, after):
    def push(result):
        site.deliver("push", webhooks.push("0" * 40, site.repository.commit()))
        site.work(result)
        return after(0)

    assert push(DID_NOT_BUILD) == push(DID_NOT_BUILD) == []
    assert push(DID_NOT_BUILD) == push(DID_NOT_BUILD) == ["[toy] the scenario chat keeps failing"]
    assert "syntax error" in text_of(inbox.mails[0])
    assert len(push(None)) == 2


def test_old_commits_that_no_longer_build_are_no_news(site, after):
    for _ in range(4):
        site.repository.commit()
    track(site.project, "main")
    site.work()
    track(site.project, "main~4..main~1")
    for _ in range(3):
        site.work(DID_NOT_BUILD)
    assert after(0) == []


def test_a_repository_that_cannot_be_fetched_is_told(after):
    Project.objects.update(poll_error="cannot fetch")
    assert after(16) == ["[toy] the repository cannot be fetched"]


def test_reports_that_github_keeps_refusing_are_told_by_mail(site, github, after):
    github.failing["."] = 401
    site.propose()
    site.work()
    Outbox.objects.update(created_at=timezone.now() - timedelta(minutes=6))
    assert after(61) == ["[perfci] the outbox is stuck for GitHub"]
