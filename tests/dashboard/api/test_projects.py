import pytest

from dashboard.models import Token, User
from tests.support.scripted_worker import ScriptedWorker, api_client
from tests.support.stored import suite_text

RUNS = "/api/v1/projects/toy/runs"


def post(client, path, **body):
    return client.post(f"/api/v1/{path}", body, "application/json")


@pytest.fixture
def commits(db, repository):
    shas = [repository.commit() for _ in range(3)]
    text = suite_text(repository, scenario='simulated = "the device"')
    assert post(api_client(), "projects", suite=text).json()["created"]
    assert len(post(api_client(), "projects/toy/track", revisions="..").json()["queued"]) == 3
    return shas


def test_runs_are_listed_newest_first_by_limit_and_offset(commits):
    worker = ScriptedWorker()
    worker.carry_out(worker.claim())

    page = api_client("read").get(RUNS, {"limit": 5, "offset": 1}).json()

    assert page["count"] == 3
    assert [(r["kind"], r["commit"], r["state"], r["rounds"]) for r in page["items"]] == [
        ("track", commits[1], "queued", 0),
        ("track", commits[0], "done", 3),
    ]
    assert page["items"][0]["simulated"] == "the device"


def test_bad_requests_get_a_4xx_that_says_why(commits):
    client = api_client()

    for query in ("limit=-1", "limit=many", f"offset={10**30}", "state=asleep"):
        assert client.get(f"{RUNS}?{query}").status_code == 422
    unknown = client.get("/api/v1/projects/toi/alerts")
    assert (unknown.status_code, 'did you mean "toy"' in unknown.json()["detail"]) == (404, True)
    assert "not valid TOML" in post(client, "projects", suite="[").json()["detail"]
    assert post(client, "projects/toy/track", revisions="nope").status_code == 400
    assert post(client, "tokens", name="a\0").status_code == 400


def test_a_token_does_only_what_its_scope_allows(commits, client):
    def statuses(client):
        return [
            client.get(RUNS).status_code,
            post(client, "projects/toy/track", revisions="main").status_code,
            post(client, "tokens", name="more").status_code,
            post(client, "claims", **ScriptedWorker().offer.model_dump()).status_code,
        ]

    assert statuses(api_client("full")) == [200, 200, 200, 200]
    assert statuses(api_client("read")) == [200, 403, 403, 403]
    assert statuses(api_client("worker")) == [403, 403, 403, 200]
    assert statuses(client) == [401] * 4
    revoked = api_client("full")
    Token.objects.last().revoke()
    assert statuses(revoked) == [401] * 4


def test_a_token_is_stored_only_as_a_digest_and_ends_with_its_owner(db):
    owner = User.objects.create(username="owner")
    secret = Token.issue("ci", user=owner)

    assert secret not in str(list(Token.objects.values()))
    assert Token.matching(secret).name == "ci"
    User.objects.update(is_active=False)
    assert Token.matching(secret) is None


def test_the_schema_needs_no_token(client, db):
    paths = client.get("/api/v1/openapi.json").json()["paths"]

    assert {"/api/v1/projects/{name}/runs", "/api/v1/projects/{name}/alerts"} <= set(paths)
