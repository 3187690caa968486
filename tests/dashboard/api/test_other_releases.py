"""Workers and a service of different releases work together, or say which to upgrade."""

import json
from pathlib import Path

import pytest
from django.test import Client

from dashboard.actions.projects import save_project
from dashboard.models import Run, Token, User
from dashboard.scheduling.tracking import track
from perfci.suite.defaults import without_defaults
from perfci.suite.reader import read_suite
from perfci.system.api_client import Refused, Remote
from perfci.wire.base import WIRE_VERSION
from perfci.wire.claims import Claim, LockText
from perfci.wire.results import Plan, Progress
from tests.support.scripted_worker import ScriptedWorker, api_client, commit_at_speed
from tests.support.stored import suite_text
from workers.daemon.attempt import ask_for_run

FIXTURES = Path(__file__).parents[3] / "fixtures"
NEW = {"field_of_a_later_release": {"a": [1]}}


@pytest.fixture
def run(db, repository):
    commit_at_speed(repository)
    text = suite_text(repository, scenario='reference = "plain"\nworkload = { requests = 9 }')
    return track(save_project(text, "perfci.toml", None)[0], "main")[0][0]


def test_a_newer_worker_may_add_fields_and_metrics_to_all_that_it_sends(run):
    worker = ScriptedWorker()

    def send(method, url, fields):
        answer = getattr(worker.http, method)(url, json.dumps(fields | NEW), "application/json")
        assert answer.status_code in (200, 204), answer.content
        return answer

    offer = worker.offer.model_dump()
    offer["testbed"] |= NEW
    held = Claim(**send("post", "/api/v1/claims", offer).json())
    progress = Progress(activity="round 1").model_dump() | NEW
    send("put", worker.url(held, "lease"), {"progress": progress})
    send("put", worker.url(held, "locks/0a"), LockText(family="0b", text="a==1").model_dump())
    result = worker.simulate(held).model_dump(mode="json")
    for trial in result.pop("trials"):
        trial["metrics"]["later_metric_ms"] = 1.0
        send("put", worker.url(held, "trial"), trial)
    verdict = result["verdict"]
    verdict["metrics"]["later_metric_ms"] = verdict["metrics"]["tpot_p50_ms"] | NEW
    for figures in (verdict["overhead_pct"], *verdict["typical"].values()):
        figures["later_metric_ms"] = 1.0
    send("put", worker.url(held, "result"), result | {"verdict": verdict | NEW})

    run.refresh_from_db()
    assert (run.state, run.rounds, run.points.exists()) == ("done", 3, True)
    visitor = Client()
    visitor.force_login(User.objects.create(username="viewer"))
    pages = [f"/runs/{run.pk}/{more}" for more in ("", "report.md")]
    pages += [f"/runs/{run.pk}/trials/{run.trials.first().pk}/", "/", "/projects/toy/"]
    pages += [f"/projects/toy/commits/{run.commit.sha}/", "/projects/toy/export.json"]
    for page in pages:
        answer = visitor.get(page)
        assert (answer.status_code, bool(answer.getvalue())) == (200, True), page
    assert api_client().get(f"/api/v1/runs/{run.pk}").status_code == 200


def test_a_newer_service_may_add_fields_to_all_that_it_sends(run):
    sent = ScriptedWorker().claim().model_dump()

    held = Claim.model_validate(sent | NEW | {"plan": sent["plan"] | NEW})

    assert Plan.model_validate(held.plan) == run.plan
    assert LockText.model_validate({"family": "0b", "text": "a==1"} | NEW).text == "a==1"


def test_a_worker_is_sent_only_the_keys_that_the_suite_uses(run):
    """An older worker refuses a key that it does not know, and would so refuse every run."""
    plan = ScriptedWorker().claim().plan

    assert plan["scenario"] == {
        **{"name": "chat", "subject": "toy", "reference": "plain"},
        "workload": {"requests": 9},
    }
    assert plan["targets"]["toy"].keys() == {"kind", "command"}


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.toml")), ids=lambda path: path.name)
def test_a_plan_means_the_same_without_its_defaults(path):
    suite = read_suite(path)
    for scenario in suite.scenarios.values():
        plan = Plan(kind="track", repo="a", head="b", scenario=scenario, targets=suite.targets)
        assert Plan.model_validate(without_defaults(plan.model_dump(mode="json"))) == plan


@pytest.mark.parametrize(("step", "older"), [(1, "service"), (-1, "worker")])
def test_another_protocol_is_named_as_such_whatever_its_offer_holds(live_server, run, step, older):
    class OtherOffer:
        def model_dump_json(self):
            return json.dumps({"wire_version": WIRE_VERSION + step, "gpus": "all", **NEW})

    with pytest.raises(Refused, match=rf"^the worker speaks version .* Upgrade the {older}\.$"):
        ask_for_run(Remote(live_server.url, Token.issue("worker", "worker")), OtherOffer())

    assert Run.objects.get().state == "queued"
