import os
import time
from datetime import timedelta

import pytest
from django.apps import apps
from django.contrib.sessions.models import Session
from django.db.models import F
from django.test import Client
from django.utils import timezone

from dashboard.models import Alert, Outbox, Run, Trial, User
from dashboard.pipeline.alert_news import announce_pending
from dashboard.server.jobs import JOBS
from dashboard.storage import retention
from dashboard.storage.retention import days_from_environment, prune
from perfci.errors import BadInput
from tests.support.archives import files_in

DAY_S = 86_400
RESULTS = {"samples.npz", "gpus.npz"}


@pytest.fixture
def aged(restored, snapshot):
    """Makes all of the snapshot's runs and messages so many days old."""
    restored(snapshot)

    def by(days):
        then = timezone.now() - timedelta(days)
        Run.objects.exclude(ended_at=None).update(ended_at=then)
        Outbox.objects.exclude(sent_at=None).update(sent_at=then)

    return by


def trial_files():
    return {name for trial in Trial.objects.all() for name in trial.files()}


def written(path, days_ago):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("text")
    for each in (path, path.parent):
        os.utime(each, (time.time() - days_ago * DAY_S,) * 2)
    return path


@pytest.mark.slow
def test_logs_and_profiles_go_once_old_and_results_stay(aged):
    Alert.objects.get().accept()
    models = [each for each in apps.get_app_config("dashboard").get_models() if each is not Outbox]
    before, rows = trial_files(), [model.objects.count() for model in models]
    aged(89)
    prune()
    assert trial_files() == before > RESULTS

    aged(91)
    prune()

    assert trial_files() == RESULTS
    assert [model.objects.count() for model in models] == rows
    visitor = Client()
    visitor.force_login(User.objects.get())
    pages = [f"/runs/{trial.run_id}/trials/{trial.pk}/" for trial in Trial.objects.all()]
    pages += [each.get_absolute_url() for each in (*Run.objects.all(), *Alert.objects.all())]
    assert {visitor.get(page).status_code for page in [*pages, "/runs/4/charts/tpot.svg"]} == {200}


def test_an_open_alert_keeps_its_evidence_until_it_closes(aged, perfci_home):
    aged(400)
    evidence = files_in(perfci_home / "trials")
    unrelated = written(Trial.objects.filter(run=1).first().folder / "server.log", 400)
    Run.objects.filter(pk=1).update(commit=Run.objects.get(pk=6).commit)
    prune()
    assert files_in(perfci_home / "trials") == evidence
    assert not unrelated.exists()

    Alert.objects.get().resolve(None)
    prune()

    assert trial_files() == RESULTS


def test_a_group_is_passed_over_only_once_nothing_in_it_is_left_to_prune(aged, perfci_home):
    mark = perfci_home / "trials/0000/.pruned"
    later = Run.objects.get(pk=1)
    later.pk = 1000
    later.save()
    Run.objects.filter(ended_at=None).update(state="cancelled", ended_at=F("queued_at"))
    aged(400)
    prune()
    assert not mark.exists()

    Alert.objects.get().accept()
    prune()

    assert mark.exists()
    assert trial_files() == RESULTS


def test_an_alerts_mail_stays_until_its_recovery_has_been_sent(aged):
    aged(400)
    prune()
    assert {message.kind for message in Outbox.objects.all()} == {"alert"}

    Alert.objects.get().resolve(None)
    prune()
    announce_pending(Alert.objects.get().project)
    prune()
    replies = Outbox.objects.filter(kind="recovery")
    assert {each.follows.recipient for each in replies} == {"perf@example.org", "admin@example.org"}

    replies.update(sent_at=timezone.now())
    aged(400)
    prune()
    assert not Outbox.objects.exists()


def test_drafts_mail_and_sessions_go_and_what_is_in_use_stays(db, perfci_home):
    drafts = ["trials/0000/1/1-0-head/.{}/a.log", "deliveries/{}.draft", "broker/a/{}.draft"]
    for name in (*drafts, "mail/.{}.draft"):
        written(perfci_home / name.format("stray"), 2)
        written(perfci_home / name.format("kept"), 0)
    written(perfci_home / "mail/stray.eml", 91)
    written(perfci_home / "mail/kept.eml", 89)
    written(perfci_home / "deliveries/kept.json", 400)
    for key, days in [("stray", -1), ("kept", 1)]:
        Session.objects.create(session_key=key, expire_date=timezone.now() + timedelta(days))

    prune()

    assert ["kept" in name for name in files_in(perfci_home)] == [True] * 6
    assert Session.objects.get().session_key == "kept"


def test_the_scheduler_prunes_and_zero_days_keeps_all(aged, monkeypatch):
    assert JOBS["retention"][0] is prune
    monkeypatch.setenv("PERFCI_RETENTION_DAYS", "0")
    monkeypatch.setattr(retention, "KEPT_FOR", timedelta(days_from_environment()))
    Alert.objects.get().accept()
    aged(4000)
    before = trial_files()
    prune()
    assert trial_files() == before


@pytest.mark.parametrize("given", ["-1", "90d", "1.5", "9" * 5000], ids=lambda given: given[:9])
def test_a_bad_setting_is_refused(monkeypatch, given):
    monkeypatch.setenv("PERFCI_RETENTION_DAYS", given)
    with pytest.raises(BadInput, match="PERFCI_RETENTION_DAYS"):
        days_from_environment()
