"""The API does all that the pages can."""

import json
import re

import pytest
from django.test import Client

from dashboard.models import Subscription, Token, User
from tests.support.scripted_worker import api_client
from tests.support.site import Site


@pytest.fixture
def site(db, repository):
    return Site(repository)


@pytest.fixture
def api(site):
    secret = Token.issue("script", "full", User.objects.get(is_maintainer=True))
    client = Client(headers={"Authorization": f"Bearer {secret}"})

    def call(method, path, body=None, status=200):
        answer = client.generic(method, f"/api/v1/{path}", json.dumps(body), "application/json")
        assert answer.status_code == status, answer.text
        return answer.json() if "json" in answer["Content-Type"] and answer.content else answer

    return call


def test_history_is_read_as_points_and_as_a_chart(site, api):
    runs = site.measure(1, 1)

    series = api("GET", "projects/toy/series")["items"][0]
    points = api("GET", f"series/{series['id']}/points?limit=1&offset=1")

    [point] = points["items"]
    assert (points["count"], point["commit"], point["run"]) == (2, site.commits[1], runs[1].pk)
    chart = api("GET", f"projects/toy/chart.csv?metric={series['metric']}&from={site.commits[1]}")
    assert str(point["value"]) in chart.text
    assert site.commits[0] not in chart.text
    assert api("GET", "projects")["items"][0]["latest"][0]["commit"] == site.commits[1]


def test_a_comparison_is_queued_cancelled_retried_and_read(site, api):
    site.add(1, 1.3)
    [run] = api("POST", "projects/toy/compare", {"base": "main~1", "head": "main"})
    assert api("GET", "queue")["items"][0]["reason"] == "No worker is connected."

    assert api("POST", f"runs/{run['id']}/cancel")["state"] == "cancelled"
    api("POST", f"runs/{run['id']}/cancel", status=400)
    again = api("POST", f"runs/{run['id']}/retry")
    site.worker.drain()

    done = api("GET", f"runs/{again['id']}")
    assert done["verdict"]["outcome"] == "regressed"
    assert len(done["trials"]) == 2 * done["rounds"]
    assert done["reproduce"] in done["markdown"]
    compared = api("GET", "projects/toy/compare?base={}&head={}".format(*site.commits))
    profile, *comparisons = compared["runs"]
    assert [each["id"] for each in comparisons] == [again["id"], run["id"]]
    assert profile["kind"] == "profile"
    assert api("GET", "fleet")["workers"][0]["state"] == "idle"


@pytest.mark.slow
def test_an_alert_is_triaged(site, api):
    site.measure(1, 1.3)
    pk = site.project.alerts.get().pk

    alert = api("PATCH", f"alerts/{pk}", {"state": "false_alarm", "note": "A noisy host"})

    assert alert == api("GET", f"alerts/{pk}")
    assert alert["state"] == "false_alarm"
    assert (alert["history"][-1]["user"], alert["history"][-1]["note"]) == (
        "maintainer",
        "A noisy host",
    )
    assert api("GET", "projects/toy/investigations?state=confirmed")["count"] == 1


def test_people_tokens_subscriptions_and_visibility_are_managed(site, api):
    site.add(1)

    user = api("POST", "users", {"name": "newcomer", "password": "correct horse battery"})
    assert api("PATCH", f"users/{user['id']}", {"role": "disabled"})["role"] == "disabled"
    api("PUT", "projects/toy/subscription", status=204)
    assert Subscription.objects.get().user.username == "maintainer"
    assert api("PATCH", "projects/toy", {"public": True})["public"]
    assert api("GET", "projects/toy/suite").text == site.suite
    api("DELETE", f"tokens/{api('GET', 'tokens')['items'][0]['id']}", status=204)
    api("GET", "tokens", status=401)


def test_every_route_needs_a_token_and_only_a_full_one_changes_anything(site):
    reader = api_client("read")
    paths = site.visitor.get("/api/v1/openapi.json").json()["paths"]

    for path, methods in paths.items():
        url = re.sub(r"{\w+}", "1", path)
        for method in map(str.upper, methods):
            assert site.maintainer.generic(method, url).status_code == 401, (method, path)
            if method != "GET":
                assert reader.generic(method, url).status_code == 403, (method, path)


@pytest.mark.parametrize(
    "path",
    [
        *("runs/999", f"runs/{10**30}", "alerts/999", "series/999/points", "queue?limit=-1"),
        *("projects/nope", "projects/toy/chart.gif", "projects/toy/chart.svg?width=7"),
        *("projects/toy/compare?base=%00&head=x", "runs/1/trials/1/files/%00"),
    ],
)
def test_a_bad_request_is_a_4xx_in_json(site, path):
    site.measure(1)

    answer = api_client().get(f"/api/v1/{path}")

    assert 400 <= answer.status_code < 500
    assert answer.json()["detail"]


def test_the_docs_name_every_route_and_link_only_to_types_that_they_hold(site):
    page = site.visitor.get("/api/v1/docs").text

    assert all(path in page for path in site.visitor.get("/api/v1/openapi.json").json()["paths"])
    linked = set(re.findall(r'href="#(\w+)"', page))
    assert "Verdict" in linked
    assert linked <= set(re.findall(r' id="(\w+)"', page))
