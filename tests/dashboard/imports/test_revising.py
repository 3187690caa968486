"""Correcting and withdrawing imports."""

import random

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from dashboard.imports.revising import replace_earlier_imports, withdraw_import
from dashboard.models import (
    Alert,
    Import,
    ImportedResult,
    Investigation,
    Outbox,
    Point,
    Series,
    Testbed,
)
from dashboard.pipeline.alert_news import announce_pending
from tests.support.site import signed_in, words_of

PAGE = "/projects/toy/import/"


def history(shas, values, metric="ttft_mean_ms"):
    noise = random.Random(2)
    rows = (f"{sha},{v * noise.gauss(1, 0.003)}" for sha, v in zip(shas, values, strict=False))
    return "\n".join([f"commit,{metric}", *rows])


def one(sha, ttft_ms):
    return f"commit,ttft_mean_ms\n{sha},{ttft_ms}"


def import_of(summary):
    return Import.objects.get(pk=summary.import_id)


@pytest.fixture
def upload(project):
    client = signed_in("keeper", is_maintainer=True)

    def upload(text, **fields):
        return client.post(PAGE, {"files": SimpleUploadedFile("a.csv", text.encode()), **fields})

    upload.client = client
    return upload


def test_a_corrected_file_is_added_with_a_warning_and_a_button_to_replace(upload, shas):
    assert "already has" not in words_of(upload(one(shas[0], 100)))
    assert "1 point already has an import" in words_of(upload(one(shas[0], 10), dry_run=""))

    page = upload(one(shas[0], 10))

    assert "1 point already has an import" in words_of(page)
    assert Point.objects.get().value == 55
    button = f"/projects/toy/imports/{Import.objects.latest('pk').pk}/replace/"
    assert button in page.text
    upload.client.post(button)
    assert (Point.objects.get().value, Point.objects.get().rounds) == (10, [])


@pytest.mark.parametrize("commit", ["", "f" * 40])
def test_a_preview_refuses_what_an_import_would(upload, commit):
    preview, real = upload(one(commit, 10), dry_run=""), upload(one(commit, 10))
    assert preview.status_code == real.status_code == 400
    assert words_of(preview) == words_of(real)
    assert "--" not in words_of(real)


def test_withdrawing_leaves_what_the_other_imports_say(take, shas):
    first, second = take(one(shas[0], 10)), take(one(shas[0], 30))
    third = take(one(shas[0], 99), replace=True)
    take(one(shas[0], 20), role="reference")

    def values():
        return dict(Point.objects.values_list("series__role", "value"))

    withdraw_import(import_of(third))
    assert values() == {"subject": 20, "reference": 20, "overhead": 0}
    withdraw_import(import_of(first))
    assert values() == {"subject": 30, "reference": 20, "overhead": 50}
    withdraw_import(import_of(second))
    assert values() == {"reference": 20}


def test_withdrawing_takes_its_alert_and_leaves_nothing(project, take, shas):
    summary = take(history(shas, [100] * 30 + [130] * 30), testbed="an old box")
    announce_pending(project)
    alert = Alert.objects.get()

    assert withdraw_import(import_of(summary)) == [alert.pk]

    tables = (Alert, Import, ImportedResult, Investigation, Outbox, Point, Series, Testbed)
    assert [table for table in tables if table.objects.exists()] == []


def test_an_alert_stays_while_another_scenario_shows_it(take, shas):
    text = history(shas, [100] * 30 + [130] * 30)
    first, _ = take(text, scenario="a"), take(text, scenario="b")
    assert withdraw_import(import_of(first)) == []
    assert [each.scenario for each in Alert.objects.get().investigations.all()] == ["b"]


def test_withdrawing_a_recovery_opens_its_alert_again(take, shas):
    take(history(shas, [100] * 20 + [130] * 20))
    recovery = take(history(shas[40:], [100] * 20))
    assert "went from 1" in Alert.objects.get(state="resolved").history.last().note

    withdraw_import(import_of(recovery))

    assert Alert.objects.get().state == "open"


def test_replacing_wrong_figures_closes_their_alert(take, shas):
    take(history(shas, [100] * 30 + [1300] * 30))
    replace_earlier_imports(import_of(take(history(shas[30:], [100] * 30))))
    alert = Alert.objects.get()
    assert (alert.state, alert.resolved_by) == ("resolved", None)


@pytest.mark.parametrize("part", [60, 20])
def test_creep_gives_one_alert_for_its_range(take, shas, part):
    values = [50] * 10 + [50 + 0.4 * n for n in range(1, 41)] + [66] * 10
    header, *rows = history(shas, values, "tpot_p50_ms").split("\n")
    for start in range(0, 60, part):
        take("\n".join([header, *rows[start : start + part]]))

    alert = Alert.objects.get()
    assert alert.culprit is None
    assert alert.good.position == pytest.approx(9, abs=3)
    assert alert.bad.position == pytest.approx(49, abs=3)
    assert "gradually 3" in alert.summary


def test_an_unlike_run_is_kept_apart_from_an_earlier_import(take, shas):
    for version, ttft_ms in [("a", 10), ("b", 30)]:
        text = f'{{"mean_ttft_ms": {ttft_ms}, "model_id": "m", "kernel": "{version}"}}'
        summary = take(text, commit=shas[0])
    assert sorted(Point.objects.values_list("series__scenario", "value")) == [
        ("m", 10),
        ("m kernel=b", 30),
    ]
    assert "other settings" in summary.notes[0]
