"""Release 0.2.0 masked only what had a secret's name, in the text that it stored."""

import json

import pytest
from django.test import Client

from dashboard.models import Alert, Investigation, Notice, Project, Run, Trial
from tests.dashboard.storage.test_migrations import with_row
from tests.support.archives import SNAPSHOTS, files_in
from tests.support.scripted_worker import api_client

LONG = "hush" + "x7" * 150
ENV = {"DB_PWD": "hush-0001", "LOGIN": "hush", "TICKET": LONG, "STAGE": "setting-change"}
SAID = "cannot sign in with hush-0001"
CAUSE = {
    "kind": "setting-change",
    "headline": "LOGIN changed",
    "summary": "A flag or variable differs. LOGIN: not set in base, hush in head.",
    "setting": "LOGIN",
}
DIAGNOSIS = {
    "causes": [CAUSE],
    "notes": [f"Profiling failed: {SAID}"],
    "settings": [
        {"name": "LOGIN", "base": None, "head": "hush"},
        {"name": "DB_PWD", "base": None, "head": "hush-0001"},
        {"name": "TICKET", "base": f"…{LONG[-60:]}", "head": LONG[:200]},
        {"name": "max_num_seqs", "base": "256", "head": "48"},
    ],
}


def with_secrets(plan):
    return plan | {"targets": {name: each | {"env": ENV} for name, each in plan["targets"].items()}}


@pytest.mark.slow
def test_what_it_stored_is_masked_and_still_names_the_setting(restored):
    files, diagnosed = files_in(SNAPSHOTS[1]), {"diagnosis": DIAGNOSIS}
    failure = {"stage": "launch", "reason": SAID, "log_tail": f"Error: {SAID}"}
    files = with_row(files, "run", 4, plan_json=with_secrets, diagnosis_json=DIAGNOSIS)
    files = with_row(files, "run", 5, plan_json=with_secrets, failure_json=failure, state="failed")
    files = with_row(files, "alert", 1, causes_json=[CAUSE], finding_json=lambda f: f | diagnosed)
    files = with_row(files, "investigation", 1, note=f"It cannot run: {SAID}.")
    files = with_row(files, "notice", 1, detail=SAID, project_id=1)
    errors = {"errors": {SAID: 2, "cannot sign in with ***": 1}, "failed": 3}
    restored(with_row(files, "trial", 1, result_json=lambda result: result | errors))
    Project.objects.update(public=True)

    trial = Trial.objects.get(pk=1)
    pages = ["/runs/4/", "/runs/5/", "/runs/5/report.md", "/alerts/1/", "/alerts/1/report.md"]
    answers = [Client().get(page) for page in [*pages, f"/runs/{trial.run_id}/trials/1/"]]
    answers += [api_client("read").get(f"/api/v1/runs/{pk}") for pk in (4, 5, trial.run_id)]
    assert {answer.status_code for answer in answers} == {200}
    texts = [answer.text for answer in answers]
    texts += [Investigation.objects.get(pk=1).note, Notice.objects.get(pk=1).detail]
    texts.append(json.dumps(Alert.objects.get(pk=1).finding_json["diagnosis"]))
    assert not any("hush" in text or "x7x7" in text for text in texts)

    run = Run.objects.get(pk=4)
    assert run.diagnosis.causes[0].kind == "setting-change"
    assert "LOGIN: not set in base, ***" in run.diagnosis.causes[0].summary
    assert run.diagnosis.settings[-1].head == "48"
    assert trial.result.errors == {"cannot sign in with ***": 3}
    assert all(target.env == ENV for target in run.plan.targets.values())
