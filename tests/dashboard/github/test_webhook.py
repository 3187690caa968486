import json
import sqlite3
from contextlib import closing
from urllib.parse import urlencode

import pytest
from django.db import OperationalError, connection

from dashboard.github.handling import handle_deliveries, repositories_due
from dashboard.models import Delivery, Run
from dashboard.scheduling.queue import cancel_run
from tests.support import webhooks
from tests.support.github import REPOSITORY


def tracked(site):
    return sorted(run.commit.sha for run in site.runs(kind="track"))


def test_a_push_queues_its_first_parent_commits_only_after_it_is_answered(site):
    repository = site.repository
    first = repository.commit("One")
    repository.git("checkout", "-q", "-b", "side")
    repository.commit("On the side")
    repository.git("checkout", "-q", "main")
    repository.git("merge", "-q", "--no-ff", "-m", "Merge", "side")
    merge = repository.git("rev-parse", "HEAD")

    assert site.post("push", webhooks.push(site.root, merge)).status_code == 202
    assert tracked(site) == []
    for repository in repositories_due():
        handle_deliveries(repository)

    assert tracked(site) == sorted([first, merge])
    delivery = Delivery.objects.get()
    assert (delivery.state, delivery.note, delivery.runs.count()) == (
        "handled",
        "Queued 2 runs.",
        2,
    )


def test_a_push_that_creates_the_branch_queues_a_tip_that_was_seen_but_never_measured(site):
    site.deliver("push", webhooks.push("0" * 40, site.root))
    assert tracked(site) == [site.root]


def test_repeated_and_reordered_pushes_queue_each_commit_once(site):
    shas = [site.root, *(site.repository.commit(f"Number {n}") for n in range(3))]
    for at, guid in [(2, "c"), (0, "a"), (2, "c"), (1, "b"), (0, "a, under another id")]:
        site.deliver("push", webhooks.push(shas[at], shas[at + 1]), guid=guid)
    assert tracked(site) == sorted(shas[1:])
    assert Delivery.objects.count() == 4


def test_a_push_that_comes_again_does_not_revive_a_cancelled_run(site):
    payload = webhooks.push(site.root, site.repository.commit())
    site.deliver("push", payload)
    cancel_run(site.runs()[0], "skipped")
    site.deliver("push", payload)
    assert [run.state for run in site.runs()] == ["cancelled"]


@pytest.mark.skipif(connection.vendor != "sqlite", reason="only SQLite has a single writer")
@pytest.mark.django_db(transaction=True)
def test_a_delivery_is_answered_and_kept_while_another_writer_holds_the_database(site):
    head = site.repository.commit()
    with closing(sqlite3.connect(connection.settings_dict["NAME"])) as other:
        other.execute("BEGIN IMMEDIATE")
        for _ in range(2):
            assert site.post("push", webhooks.push(site.root, head), guid="a").status_code == 202
    for repository in repositories_due():
        handle_deliveries(repository)
    assert tracked(site) == [head]
    assert Delivery.objects.count() == 1


def test_a_form_encoded_payload_reads_like_json(site):
    branch = "ünï=%41+&x"
    payload = json.dumps(
        webhooks.push("0" * 40, site.root, f"refs/heads/{branch}"), ensure_ascii=False
    )
    form = urlencode({"other": "1", "payload": payload}).encode()
    site.post("push", form, "application/x-www-form-urlencoded")
    assert Delivery.objects.get().title == f"{branch} to {site.root[:7]}"


def test_a_body_beyond_djangos_own_limit_is_taken(site):
    payload = webhooks.push(site.root, site.repository.commit(), padding="x" * 20 * 2**20)
    assert site.deliver("push", payload).state == "handled"


def test_a_body_beyond_githubs_limit_is_refused(site):
    payload = webhooks.push(site.root, site.repository.commit(), padding="x" * 25 * 2**20)
    assert site.post("push", payload).status_code == 413
    assert not Delivery.objects.exists()


@pytest.mark.parametrize("signature", [None, "", "sha256=", "sha1=00", "sha256=" + "0" * 64, "é"])
def test_a_bad_signature_stores_nothing(site, signature):
    body, headers = webhooks.signed("push", webhooks.push(site.root, site.repository.commit()))
    del headers["X-Hub-Signature-256"]
    headers |= {} if signature is None else {"X-Hub-Signature-256": signature}
    answer = site.client.post("/webhooks/github", body, "application/json", headers=headers)
    assert answer.status_code == 401
    assert not Delivery.objects.exists()


def test_githubs_documented_signature_is_accepted(site, settings):
    settings.GITHUB_WEBHOOK_SECRET = "It's a Secret to Everybody"
    digest = "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    headers = {"X-Hub-Signature-256": f"sha256={digest}", "X-GitHub-Event": "ping"}
    answer = site.client.post("/webhooks/github", b"Hello, World!", "text/plain", headers=headers)
    assert "Invalid JSON" in answer.json()["detail"]


def test_with_no_secret_everything_is_refused(site, settings):
    settings.GITHUB_WEBHOOK_SECRET = ""
    assert site.post("ping", {}, secret="").status_code == 403


@pytest.mark.parametrize(
    "payload",
    [
        b"",
        b"{",
        b"[]",
        b"\xff\xfe",
        b'{"x":' + b"[" * 100_000,
        {"ref": "refs/heads/main"},
        webhooks.push("0" * 40, "--upload-pack=touch"),
        webhooks.push("0" * 40, "a" * 40, "refs/heads/\0"),
    ],
    ids=range(8),
)
def test_a_malformed_payload_is_refused_and_listed(site, payload):
    assert site.post("push", payload).status_code == 400
    site.settle()
    assert Delivery.objects.get().state == "ignored"
    assert not Run.objects.exists()


@pytest.mark.parametrize(
    ("event", "changes", "reason"),
    [
        ("push", {"repository": {"full_name": "some/other"}}, 'github = "some/other"'),
        ("push", {"ref": "refs/tags/main"}, "Only branches"),
        ("push", {"ref": "refs/heads/topic"}, 'watched branch is "main"'),
        ("push", {"after": "0" * 40}, "deleted"),
        ("star", {}, "no use for star"),
    ],
)
def test_what_is_ignored_says_why(site, event, changes, reason):
    delivery = site.deliver(event, webhooks.push(site.root, site.repository.commit()) | changes)
    assert delivery.state == "ignored"
    assert reason in delivery.note
    assert not Run.objects.exists()


def test_a_push_waits_for_a_repository_that_is_away(site, tmp_path):
    head = site.repository.commit()
    site.repository.path.rename(tmp_path / "away")
    delivery = site.deliver("push", webhooks.push(site.root, head))
    assert delivery.state == "waiting"
    assert "cannot fetch" in delivery.note

    (tmp_path / "away").rename(site.repository.path)
    site.settle()
    assert tracked(site) == [head]


def test_a_push_is_accepted_while_the_database_is_away(site, perfci_home):
    def refuse(*_):
        raise OperationalError("connection refused")

    head = site.repository.commit()
    with connection.execute_wrapper(refuse):
        assert site.post("push", webhooks.push(site.root, head)).status_code == 202
    (perfci_home / "deliveries/0-damaged.json").write_text("{")

    site.settle()

    assert tracked(site) == [head]
    assert [path.name for path in perfci_home.glob("deliveries/*")] == ["0-damaged.unreadable"]


def test_every_project_on_a_repository_hears_of_a_push(site):
    site.configure(name="second")
    site.deliver("push", webhooks.push(site.root, site.repository.commit()))
    assert sorted(run.project.name for run in site.runs()) == ["second", "toy"]


def test_real_payloads_are_all_understood(site, shared):
    notes = {}
    for path in sorted((shared / "data" / "webhooks").glob("*.json")):
        payload = json.loads(path.read_text())
        payload["repository"]["full_name"] = REPOSITORY
        if "pull_request" in payload:
            payload["number"] = payload["pull_request"]["number"] = len(notes)
            payload["pull_request"]["head"]["sha"] = webhooks.commit_on_pull(
                site.repository, len(notes)
            )
        notes[path.stem] = site.deliver(path.name.partition(".")[0], payload).note
    assert notes["ping"] == "The webhook works."
    assert notes["pull_request.closed"] == "Nothing was running."
    assert notes["pull_request.opened-null-body"] == "Queued 1 run."
    assert "not on a pull request" in notes["issue_comment.created"]
    assert not Delivery.objects.filter(state="waiting").exists()
