"""Image targets under real Podman."""

import gzip
import json
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest

from perfci.system.processes import reap_leftovers
from tests.support.images import can_run_podman, private_podman
from tests.support.plans import TOY_SUITE, plan_for, speeds
from tests.support.processes import eventually
from tests.support.remotes import Hub, serving
from workers.placement.local import LocalPlacement
from workers.runner.round_loop import Order
from workers.runner.rounds import run_rounds
from workers.workspace.sandbox import sandbox_available

pytestmark = pytest.mark.skipif(not can_run_podman(), reason="needs Podman and runc, as root")

SERVER = Path(__file__).parents[1] / "support" / "toy_server.py"
PROBER = SERVER.with_name("port_prober.py").read_text()
PYTHON_IMAGE = "localhost/python:1"


def suite_with(image, more=""):
    text = TOY_SUITE.replace('ready = "/health"', f'image = "{image}"\n{more}')
    return text.replace('reference = "plain"\n', "").replace("rounds = 2", "rounds = 1")


@pytest.fixture(scope="module")
def store():
    with private_podman() as podman:
        podman.make_image(PYTHON_IMAGE, changes=["ENV=FROM_IMAGE=yes", "ENTRYPOINT=/nothing"])
        yield podman


@pytest.fixture
def podman(store, monkeypatch):
    monkeypatch.setenv("PERFCI_CONTAINER_RUNTIME", store.setting)
    yield store
    assert store.containers() == []


@pytest.fixture
def run(podman, toy_repository):
    """Each trial's files are kept in `run.files`."""

    def run_plan(text, before_server="", head=None, more_files=None, **fields):
        files = {**speeds(), "server.py": before_server + SERVER.read_text(), **(more_files or {})}
        plan = plan_for(toy_repository, head or toy_repository.commit(files=files), text, **fields)

        def keep(_, paths):
            run_plan.files.append({name: path.read_bytes() for name, path in paths.items()})

        return run_rounds([Order(plan, keep)], LocalPlacement(()))[0]

    run_plan.files = []
    return run_plan


def test_a_trial_in_an_image_has_its_digest_packages_cpu_time_and_memory(run, podman):
    says = "import os; print(os.environ['FROM_IMAGE'], repr(os.environ['LINES']))\n"
    burns = "import threading; threading.Thread(target=exec, args=['while 1: pass']).start()\n"
    text = suite_with(PYTHON_IMAGE, 'env = { LINES = "a\\nb" }')
    result = run(text, says + burns)
    assert result.failure is None
    (trial,) = result.trials
    assert trial.image == podman.call("image", "inspect", "--format", "{{.Digest}}", PYTHON_IMAGE)
    assert list(trial.packages) == ["python"]
    assert trial.commands[0].argv[:2] == ("python3", "server.py")
    assert trial.metrics["server_cpu_ms_per_token"] > 0.1
    assert trial.metrics["server_memory_peak_mib"] > 5
    assert run.files[0]["server.log"].startswith(b"yes 'a\\nb'")


def test_each_commit_runs_its_own_image_or_has_none(run, podman, toy_repository, tmp_path):
    published, unpublished = toy_repository.commit(), toy_repository.commit(files={"new": ""})
    (tmp_path / "speed.json").write_text('{"from": "the image"}')
    files = {"app/server.py": SERVER, "app/speed.json": tmp_path / "speed.json"}
    podman.make_image(f"localhost/toy:{published}", files, ["WORKDIR=/app"])
    text = suite_with("localhost/toy:{commit}")
    assert run(text, head=published).state == "done"
    assert b"the image" in run.files[0]["server.log"]
    failure = run(text, head=unpublished).failure
    assert failure.cause == "not-published"
    assert "targets.mine.image" in failure.reason


def test_a_profile_reaches_into_the_container(run, toy_repository):
    base = toy_repository.commit(files=speeds())
    result = run(suite_with(PYTHON_IMAGE), "# changed\n", kind="profile", base=base)
    assert result.state == "done"
    assert b"do_POST" in gzip.decompress(run.files[0]["stacks-0.folded.gz"])


LOOKS_AROUND = """
import json, os
print(json.dumps({
    "pid": os.getpid(),
    "token": os.environ.get("HF_TOKEN"),
    "sees_hub": os.path.exists(os.environ["HF_HOME"] + "/token"),
    "capabilities": int(open("/proc/self/status").read().split("CapEff:")[1].split()[0], 16),
    "shm_mib": os.statvfs("/dev/shm").f_blocks * os.statvfs("/dev/shm").f_frsize >> 20,
}))
"""


@pytest.mark.skipif(not sandbox_available(), reason="needs bubblewrap")
def test_only_trusted_code_gets_the_hubs_cache_and_token(run, tmp_path, monkeypatch):
    (tmp_path / "hub").mkdir()
    (tmp_path / "hub/token").write_text("of-the-test")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_TOKEN", "hf_of_the_test")
    for trusted in (True, False):
        assert run(suite_with(PYTHON_IMAGE), LOOKS_AROUND, trusted=trusted).state == "done"
    own, fork = (json.loads(files["server.log"].splitlines()[0]) for files in run.files)
    assert own["token"]
    assert own["sees_hub"]
    assert (fork["pid"], fork["token"], fork["sees_hub"], fork["capabilities"]) == (
        1,
        None,
        False,
        0,
    )
    assert min(own["shm_mib"], fork["shm_mib"]) > 64


@pytest.mark.parametrize("kills_supervisor", [False, True])
def test_no_container_outlives_a_killed_command(podman, toy_repository, kills_supervisor):
    folder = toy_repository.path
    text = suite_with(PYTHON_IMAGE)
    (folder / "perfci.toml").write_text(text[text.index("[targets") :])
    (folder / "speed.json").write_text('{"never_ready": true}')
    (folder / "server.py").write_text("open('started', 'w')\n" + SERVER.read_text())
    argv = [Path(sys.executable).with_name("perfci"), "calibrate", folder]
    with subprocess.Popen(argv) as command:
        try:
            eventually((folder / "started").exists)
            assert podman.containers()
            command.send_signal(signal.SIGSTOP)
            for supervisor in psutil.Process(command.pid).children() if kills_supervisor else []:
                supervisor.kill()
        finally:
            command.kill()
    if kills_supervisor:
        assert podman.containers()
        reap_leftovers()
    eventually(lambda: not podman.containers())


@contextmanager
def registry_answering(status, code):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path == "/v2/" else status)
            self.end_headers()
            error = {"code": code, "message": code.lower().replace("_", " ")}
            self.wfile.write(json.dumps({"errors": [error]}).encode())

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("status", "code", "cause"),
    [(404, "MANIFEST_UNKNOWN", "not-published"), (503, "UNAVAILABLE", "registry")],
)
def test_a_missing_tag_is_told_from_a_failing_registry(
    run, tmp_path, monkeypatch, status, code, cause
):
    with registry_answering(status, code) as address:
        settings = tmp_path / "registries.conf"
        settings.write_text(f'[[registry]]\nlocation = "{address}"\ninsecure = true\n')
        monkeypatch.setenv("CONTAINERS_REGISTRIES_CONF", str(settings))
        failure = run(suite_with(f"{address}/toy:{{commit}}")).failure
    assert failure.cause == cause, failure.reason
    assert "targets.mine.image" in failure.reason


def test_a_short_name_is_the_suites_fault_and_is_not_waited_for(run, tmp_path, monkeypatch):
    (tmp_path / "registries.conf").touch()
    monkeypatch.setenv("CONTAINERS_REGISTRIES_CONF", str(tmp_path / "registries.conf"))

    failure = run(suite_with("your-org/toy:{commit}")).failure

    assert failure.cause == "suite"
    assert '"docker.io/your-org/toy:' in failure.reason


DOWNLOADS = """
import glob, os
(snapshot,) = glob.glob(os.environ["HF_HOME"] + "/hub/models--org--model/snapshots/*")
open(snapshot + "/model.safetensors", "w")
"""


def test_a_command_can_download_its_weights_beside_the_tokenizer(run, tmp_path, monkeypatch):
    for name in ("HF_HUB_OFFLINE", "HF_HUB_CACHE", "HF_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    hub = Hub()
    hub.revisions["main"] = {"config.json": "{}"}
    text = suite_with(PYTHON_IMAGE).replace("rounds = 1", 'rounds = 1\nmodel = "org/model"', 1)
    with serving(hub) as url:
        monkeypatch.setenv("HF_ENDPOINT", url)
        result = run(text, DOWNLOADS)

    assert result.state == "done", result.failure
    assert list(tmp_path.glob("hf/hub/*/snapshots/*/model.safetensors"))


@pytest.mark.skipif(not sandbox_available(), reason="needs bubblewrap")
def test_a_forks_container_does_not_reach_the_hosts_ports(run):
    with socket.create_server(("127.0.0.1", 0)) as own:
        files = {"ports.json": json.dumps({"own": own.getsockname()})}
        for trusted in (True, False):
            result = run(suite_with(PYTHON_IMAGE), PROBER, more_files=files, trusted=trusted)
            assert result.state == "done", result.failure

    said = [files["server.log"].splitlines()[0] for files in run.files]
    assert said == [b'reached: ["own"]', b"reached: []"]
