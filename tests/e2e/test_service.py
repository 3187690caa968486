"""From `perfci track` to stored points, through real processes."""

import html
import json
import re
import signal
import socket
import subprocess

import psutil
import pytest

from tests.support.processes import eventually, running_under
from tests.support.service import PATIENCE_S, PERFCI, Service, postgres_server, redis_server
from tests.support.stored import suite_text

# Noise seldom reaches 90%, so these tests do not wait for an investigation.
SCENARIO = """
reference = "plain"
gpus_per_instance = 0
rounds = {rounds}
min_effect_pct = 90
watch = ["tpot_p50_ms"]
workload = {{ concurrency = 2, requests = 2, warmup_requests = 0, output_tokens = {tokens} }}
"""


@pytest.fixture
def commit(toy_repository):
    def make(**speed):
        speeds = {"speed.json": {"tpot_ms": 100, **speed}, "reference.json": {"tpot_ms": 50}}
        return toy_repository.commit(files={name: json.dumps(s) for name, s in speeds.items()})

    return make


@pytest.fixture
def write_suite(toy_repository, tmp_path):
    def write(rounds=1, poll_s=0, tokens=6):
        scenario = SCENARIO.format(rounds=rounds, tokens=tokens)
        path = tmp_path / "perfci.toml"
        path.write_text(suite_text(toy_repository, project=f"poll_s = {poll_s}", scenario=scenario))
        return path

    return write


@pytest.fixture(params=["defaults", "postgresql and redis"])
def settings_by_url(request):
    if request.param == "defaults":
        yield {}
        return
    with postgres_server() as database_url, redis_server() as broker_url:
        yield {"PERFCI_DATABASE_URL": database_url, "PERFCI_BROKER_URL": broker_url}


def first_run(service):
    return service.items("projects/toy/runs")[0]


def test_tracked_commits_reach_the_chart_and_a_failed_one_does_not(
    settings_by_url, perfci_home, commit, write_suite
):
    first, broken, last = commit(), commit(exit_with="out of\0 memory"), commit()
    with Service(perfci_home, **settings_by_url) as service:
        up = service.up()
        # A stall moves a long stream too little for a comparison to run, and correct its point.
        service.perfci("project", "add", write_suite(tokens=31))
        service.perfci("track", "toy", "..main")

        runs = service.settled_runs("toy")

        assert [(run["commit"], run["state"], run["rounds"]) for run in runs] == [
            (first, "done", 1),
            (broken, "failed", 0),
            (last, "done", 1),
        ]
        assert runs[1]["failure"]["stage"] == "launch"
        assert "memory" in runs[1]["failure"]["log_tail"]
        assert "memory" in service.query("Run.objects.get(state='failed').failure_log.read_text()")
        points, files = service.query(
            "[list(Point.objects.filter(series__metric='tpot_p50_ms')"
            ".values_list('commit__sha', 'series__role', 'value')),"
            "list(Trial.objects.first().files())]"
        )
        tpot_ms = {(sha, role): value for sha, role, value in points}
        assert {sha for sha, _ in tpot_ms} == {first, last}
        assert tpot_ms[last, "subject"] == pytest.approx(100, rel=0.4)
        assert tpot_ms[last, "reference"] == pytest.approx(50, rel=0.4)
        assert tpot_ms[last, "overhead"] > 30
        # Each role's point is its own trial's figure.
        subject, reference = service.query(
            f"[Run.objects.get(pk={runs[2]['id']}).whole_rounds()[0][arm].metrics['tpot_p50_ms']"
            " for arm in ('head', 'head-reference')]"
        )
        assert tpot_ms[last, "subject"] == pytest.approx(subject)
        assert tpot_ms[last, "reference"] == pytest.approx(reference)
        assert tpot_ms[last, "overhead"] == pytest.approx(100 * (subject / reference - 1))
        assert {"server.log", "samples.npz"} <= set(files)
        page = service.http.get("/projects/toy/").raise_for_status().text
        charts = [html.unescape(url) for url in re.findall(r'data-src="([^"]+)"', page)]
        chart = service.http.get(next(url for url in charts if "tpot_p50_ms" in url)).text
        assert first[:7] in chart
        assert last[:7] in chart
        assert "Traceback" not in up.log.read_text()
        family = psutil.Process(up.process.pid).children(recursive=True)
        worker = [each for each in family if "worker" in each.cmdline()][-1]
        known = {name for name in worker.environ() if name.startswith("PERFCI_")}
        assert known - {"PERFCI_BROKER_URL"} == {
            "PERFCI_HOME",
            "PERFCI_PORTS",
            "PERFCI_SANDBOX",
            "PERFCI_SERVICE_URL",
            "PERFCI_TOKEN",
        }


def test_an_interrupted_service_resumes_the_same_run(perfci_home, commit, write_suite):
    commit()
    with Service(perfci_home) as service:
        service.perfci("project", "add", write_suite(rounds=3))
        service.perfci("track", "toy", "main")
        up = service.up()
        service.eventually(lambda: first_run(service)["rounds"])
        family = psutil.Process(up.process.pid).children(recursive=True)

        assert up.stop() == 0
        assert [each for each in family if each.is_running()] == []
        service.up()

        [run] = service.settled_runs("toy")
        assert (run["state"], run["attempt"], run["rounds"]) == ("done", 2, 3)
        assert service.query("Run.objects.get().lost_leases") == 0


def test_the_run_of_a_killed_worker_goes_to_another(perfci_home, tmp_path, commit, write_suite):
    commit()
    with Service(perfci_home, PERFCI_LEASE_S="8") as service:
        service.up("--no-worker")
        laptop = service.elsewhere(tmp_path / "laptop")
        for args in (["project", "add", write_suite(rounds=3)], ["track", "toy", "main"]):
            subprocess.run([PERFCI, *args], env=laptop, check=True)
        doomed = service.worker(tmp_path / "doomed")
        eventually(lambda: any("server.py" in line for line in running_under(tmp_path / "doomed")))

        doomed.stop(signal.SIGKILL)
        service.worker(tmp_path / "other")

        [run] = service.settled_runs("toy")
        assert (run["state"], run["attempt"], run["rounds"]) == ("done", 2, 3)
        assert running_under(tmp_path / "doomed") == []
        assert list(tmp_path.glob("*/perfci.sqlite3")) == [perfci_home / "perfci.sqlite3"]


def test_a_worker_finishes_its_run_while_the_service_is_away(
    perfci_home, tmp_path, commit, write_suite
):
    commit()
    with Service(perfci_home) as service:
        up = service.up("--no-worker")
        service.worker(tmp_path / "worker")
        # Polling finds the tip by itself.
        service.perfci("project", "add", write_suite(rounds=2, poll_s=1))
        eventually(lambda: any("server.py" in line for line in running_under(tmp_path / "worker")))

        up.stop(signal.SIGKILL)
        service.eventually(lambda: list((tmp_path / "worker").glob("workers/*/*/spool/*result")))
        service.up("--no-worker")

        [run] = service.settled_runs("toy")
        assert (run["state"], run["attempt"], run["rounds"]) == ("done", 1, 2)


def test_revoking_the_local_workers_token_stops_that_worker_alone(perfci_home):
    with Service(perfci_home) as service:
        up = service.up()
        service.eventually(lambda: service.http.get("/api/v1/fleet").json()["workers"])

        service.query("Worker.objects.get().token.revoke()")

        service.eventually(lambda: "was retired" in up.log.read_text())
        assert service.http.get("/healthz").is_success
        assert up.stop() == 0


def test_a_silent_remote_holds_up_no_other_project_and_its_git_dies_with_the_service(
    perfci_home, commit, write_suite
):
    commit()
    with socket.create_server(("127.0.0.1", 0)) as silent, Service(perfci_home) as service:
        service.perfci("project", "add", write_suite(poll_s=1))
        url = f"git://127.0.0.1:{silent.getsockname()[1]}/silent"
        service.query(
            "[Project.objects.create(id=0, name='silent', suite_json=dict(suite, project=dict("
            f"suite['project'], name='silent', repo='{url}'))).pk "
            "for suite in [Project.objects.get().suite_json]]"
        )
        up = service.up("--no-worker")
        silent.settimeout(PATIENCE_S)
        fetch, _ = silent.accept()

        pushed = commit()

        service.eventually(lambda: pushed in str(service.items("projects/toy/runs")))
        assert service.query("Project.objects.get(name='silent').poll_error") == ""
        up.stop(signal.SIGKILL)
        with fetch:
            fetch.settimeout(20)
            while fetch.recv(4096):
                pass
