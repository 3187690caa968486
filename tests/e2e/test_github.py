import pytest

from tests.support import webhooks
from tests.support.github import APP_ID, TOKEN, GitHub
from tests.support.service import Service
from tests.support.slowdown import slow_files, start_project
from workers.workspace.sandbox import sandbox_available


@pytest.fixture
def github():
    with GitHub() as stand_in:
        yield stand_in
    assert stand_in.violations == []


def service_for(github, home, **account):
    wiring = {"PERFCI_GITHUB_WEBHOOK_SECRET": webhooks.SECRET, "PERFCI_GITHUB_API_URL": github.url}
    return Service(home, **wiring, **account)


def test_a_slow_pull_request_gets_a_failed_check_and_one_comment_despite_a_rate_limit(
    github, toy_repository, perfci_home, tmp_path
):
    key = tmp_path / "app.pem"
    key.write_text(github.new_app_key())
    app = {"PERFCI_GITHUB_APP_ID": APP_ID, "PERFCI_GITHUB_APP_KEY_FILE": str(key)}
    with service_for(github, perfci_home, **app) as service:
        root = start_project(service, toy_repository)
        head = webhooks.commit_on_pull(toy_repository, files=slow_files(toy_repository))
        moved_on = toy_repository.commit("The branch moves on")
        service.up()
        github.limit_rate(3)

        opened = webhooks.pull_event("opened", webhooks.pull(head, moved_on))
        webhooks.post_to(service, "pull_request", opened)
        service.eventually(lambda: "audit" in "".join(github.own_comments()))

    (comment,) = github.own_comments()
    (check_run,) = github.check_runs.values()
    assert (check_run["head_sha"], check_run["conclusion"]) == (head, "failure")
    assert check_run["output"]["title"].startswith("Regressed: median TPOT")
    assert "audit_every_token" in comment.replace("\\", "")
    assert f"--base {root} --head {head}" in comment


def test_the_real_server_takes_a_chunked_body_and_answers_an_oversize_one(github, perfci_home):
    with service_for(github, perfci_home) as service:
        service.up("--no-worker")
        for payload, status in [({"zen": "Small."}, 202), (b" " * 40 * 2**20, 413)]:
            body, headers = webhooks.signed("ping", payload)
            for content in (iter([body[:5], body[5:]]), body):
                headers["X-GitHub-Delivery"] += "x"
                answer = service.http.post("/webhooks/github", content=content, headers=headers)
                assert answer.status_code == status


@pytest.mark.skipif(not sandbox_available(), reason="needs bubblewrap")
def test_an_approved_fork_runs_in_a_sandbox_and_gets_a_status(github, toy_repository, perfci_home):
    with service_for(github, perfci_home, PERFCI_GITHUB_TOKEN=TOKEN) as service:
        root = start_project(service, toy_repository)
        head = webhooks.commit_on_pull(toy_repository)
        service.up()

        opened = webhooks.pull_event("opened", webhooks.pull(head, root, fork=True))
        webhooks.post_to(service, "pull_request", opened)
        service.eventually(github.own_comments)
        assert service.items("projects/toy/runs") == []

        approval = github.add_comment(7, "maintainer", f"/perfci run {head}")
        webhooks.post_to(service, "issue_comment", webhooks.comment_event(approval))
        service.eventually(lambda: github.status_of(head)["state"] != "pending")

    assert github.status_of(head)["state"] == "success"
