"""What an earlier release stored opens in this one. If this fails, write a migration."""

import hashlib
import json
import re
from collections import Counter
from html import unescape
from pathlib import Path

import pytest
from django.apps import apps
from django.conf import global_settings
from django.core.management import call_command
from django.test import Client

from dashboard import migrations
from dashboard.github.deliveries import store_spooled
from dashboard.models import (
    Alert,
    Commit,
    Delivery,
    Investigation,
    Outbox,
    Run,
    Series,
    Trial,
    User,
)
from dashboard.models.fields import Parsed
from dashboard.notify.delivery import SENDERS
from dashboard.storage.rows import tables_at
from perfci.investigation.model import Finding
from perfci.suite.fingerprint import fingerprint
from perfci.suite.reader import parse_suite
from tests.support.archives import MANIFEST, SNAPSHOTS, files_in
from tests.support.every_row import PASSWORD
from tests.support.scripted_worker import ScriptedWorker, api_client

each_snapshot = pytest.mark.parametrize("folder", SNAPSHOTS, ids=lambda folder: folder.name)
MODELS = list(apps.get_app_config("dashboard").get_models())
# Pages whose links lead to all the others.
STARTS = ["/", "/alerts/", "/fleet/", "/deliveries/", "/outbox/", "/people/", "/account/"]
LINK = re.compile(r'(?:href|src)="(/(?!static/)[^"#]*)')


def rows_by_table(files):
    counts = Counter()
    for name, data in files.items():
        if name.startswith("rows/"):
            counts[name.removeprefix("rows/").partition(".")[0]] += data.count(b"\n") - 1
    return counts


def pages_reached(client):
    """By following links. One query of each kind stands for all, as does one chart."""
    pages, kinds, waiting = {}, set(), list(STARTS)
    while waiting:
        url = waiting.pop()
        path, _, query = url.partition("?")
        is_chart = path.endswith((".svg", ".png"))
        kind = re.sub(r"\d+", "", path) if is_chart or query else path, bool(query)
        if kind not in kinds:
            kinds.add(kind)
            answer = client.get(url, follow=True)
            assert answer.status_code == 200, url
            pages[url] = answer.getvalue()
            if "html" in answer["Content-Type"]:
                waiting += map(unescape, LINK.findall(answer.text))
    return pages


@pytest.mark.slow
@each_snapshot
def test_it_opens_whole(restored, folder, settings, perfci_home):
    """Migrating takes most of the time, so one restored database serves all three checks."""
    settings.PASSWORD_HASHERS = global_settings.PASSWORD_HASHERS
    restored(files := files_in(folder))

    check_that_every_row_parses_and_means_what_it_meant(files)
    check_that_every_page_and_list_shows_it(files)
    check_that_the_work_that_was_waiting_goes_on(perfci_home)


def check_that_every_row_parses_and_means_what_it_meant(files):
    tables = {model._meta.db_table: model for model in MODELS}
    for table, count in rows_by_table(files).items():
        assert table not in tables or tables[table].objects.count() >= count, table
    for model in MODELS:
        values = [name for name, each in vars(model).items() if isinstance(each, Parsed)]
        for row in model.objects.all():
            for name in values:
                assert (getattr(row, name) is None) == (getattr(row, f"{name}_json") is None)
    assert Alert.objects.get(kind="regression").causes
    findings = Investigation.objects.get(state="confirmed").findings_json
    assert [Finding.model_validate(each).culprit for each in findings] == [
        Commit.objects.get(subject="Change 3").sha
    ]
    # Were a fingerprint to change, every series would start again after an upgrade.
    for run in Run.objects.all():
        assert fingerprint(run.plan.scenario, run.plan.targets) == run.fingerprint
    assert parse_suite(run.project.suite_text, "perfci.toml", None) == run.project.suite
    forced_away = Commit.objects.get(subject="Break the build", position=None)
    assert run.project.mirror.has(forced_away.sha)


def check_that_every_page_and_list_shows_it(files):
    visitor, api = Client(), api_client()
    visitor.post("/sign-in/", {"username": "admin", "password": PASSWORD})

    pages = pages_reached(visitor)

    assert {f"/runs/{run.pk}/" for run in Run.objects.all()} <= pages.keys()
    assert {f"/investigations/{each.pk}/" for each in Investigation.objects.all()} <= pages.keys()
    assert b"Looking into it" in pages[Alert.objects.get(kind="regression").get_absolute_url()]
    assert {"/runs/4/charts/tpot.svg", "/runs/4/charts/gpus-head.svg"} & {
        url.partition("?")[0] for url in pages
    }
    for trial in Trial.objects.all():
        assert visitor.get(f"/runs/{trial.run_id}/trials/{trial.pk}/").status_code == 200
    served = [
        api.get(f"/api/v1/runs/{trial.run_id}/trials/{trial.pk}/files/{name}").getvalue()
        for trial in Trial.objects.all()
        for name in trial.files()
    ]
    assert sorted(served) == sorted(files[name] for name in files if name.startswith("trials/"))

    lists = {"runs": Run, "alerts": Alert, "series": Series, "investigations": Investigation}
    for name, model in lists.items():
        items = api.get(f"/api/v1/projects/toy/{name}?limit=1000").json()["items"]
        assert {item["id"] for item in items} == {row.pk for row in model.objects.all()} != set()
    for path in ("projects", "queue", "tokens", "users"):
        assert api.get(f"/api/v1/{path}").json()["items"]
    for series in Series.objects.all():
        assert api.get(f"/api/v1/series/{series.pk}/points").json()["items"]
    details = [f"runs/{run.pk}" for run in Run.objects.all()]
    details += [f"alerts/{alert.pk}" for alert in Alert.objects.all()]
    for path in (*details, "fleet", "projects/toy", "projects/toy/suite", "projects/toy/export"):
        assert api.get(f"/api/v1/{path}").status_code == 200, path


def check_that_the_work_that_was_waiting_goes_on(perfci_home):
    waiting = Run.objects.get(state="queued")

    ScriptedWorker(gpus=1).drain()
    store_spooled()
    for message in (mails := Outbox.objects.filter(channel="mail")):
        SENDERS[message.kind](message)

    assert Run.objects.get(pk=waiting.pk).points.exists()
    assert Delivery.objects.filter(event="push").count() == 1
    assert len(list(perfci_home.glob("mail/*.eml"))) == len(mails) > 0
    assert User.objects.create(username="newcomer").pk > User.objects.get(username="admin").pk


@each_snapshot
def test_a_snapshot_has_a_row_of_each_model_of_its_release(folder):
    files = files_in(folder)
    tables = tables_at(json.loads(files[MANIFEST])["migration"])
    # Django's groups and permissions, which perfci does not use.
    unused = {"dashboard_user_groups", "dashboard_user_user_permissions"}
    assert rows_by_table(files).keys() == tables.keys() - unused


def test_no_released_migration_is_ever_edited():
    """Databases that ran it would differ from those that run it now. Add lines at each release."""
    released = {
        "0001_initial": "cee3afeba43b7525",
        "0002_project_pause": "e1141f8f7b641b04",
        "0003_pulls_imports_and_earlier_suites": "5c82710f33e9c87b",
        "0004_record_earlier_imports": "9de1dec177346deb",
        "0005_heartbeat": "6ede4394b6004175",
        "0006_waiting_resuming_and_alert_news": "6f75fda9827bed87",
        "0007_plain_alert_summaries": "d37f31fb29706872",
        "0008_import_settings_and_cleared_notices": "84d1a9140663cfca",
        "0009_workers_match_the_service": "3e7944cf675dc873",
        "0010_complete_first_release_data": "62c38391dd6e0539",
        "0011_failure_causes": "1af7b72710258239",
        "0012_decisions_that_follow": "ca7cc9919704c2fc",
        "0013_decisions_out_of_notes": "d0795289a05a9684",
        "0014_clusters_and_shared_launches": "406b8c5718247ba0",
        "0015_pull_requests_repository": "1d374132b5ab886c",
        "0016_name_each_pulls_repository": "cdd0d60c0d30d414",
        "0017_mail_roles_and_disabled_accounts": "ab504665a05c0026",
        "0018_end_former_access": "e98e853e6b29b4f3",
        "0019_tools_that_runs_need": "5aea810f28d6f7fc",
        "0020_import_state_and_blanks": "1fd584a590e95a54",
        "0021_mask_stored_text": "6279eb7413b55e9c",
    }
    for name, digest in released.items():
        text = (Path(migrations.__file__).parent / f"{name}.py").read_text()
        # Of its words alone, so that a formatter may do its work.
        words = "".join(re.findall(r"\w+", text))
        assert hashlib.sha256(words.encode()).hexdigest()[:16] == digest


def test_the_models_need_no_further_migration(db):
    call_command("makemigrations", "--check", "--dry-run", "--noinput")
