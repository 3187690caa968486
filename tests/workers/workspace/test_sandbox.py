"""A real server, run as a worker runs it, looks for secrets that these tests planted."""

import json
import os
import socket
import subprocess
import sys
import threading
import uuid
from pathlib import Path

import pytest

from perfci.errors import EXIT_BAD_INPUT, BadInput
from perfci.system.processes import free_port
from tests.support.packages import project_files, write_wheel
from tests.support.plans import TOY_SUITE, plan_for, speeds
from workers.placement.choice import placement_for
from workers.runner import profiles
from workers.runner.round_loop import Order
from workers.runner.rounds import run_rounds
from workers.workspace import ports, sandbox
from workers.workspace.workspace import open_workspace

pytestmark = pytest.mark.skipif(not sandbox.sandbox_available(), reason="needs bubblewrap")

SEEKER = (Path(__file__).parents[2] / "support" / "secret_seeker.py").read_text()
SUITE = TOY_SUITE.replace('reference = "plain"\n', "").replace("rounds = 2", "rounds = 1")
PROBER = (Path(__file__).parents[2] / "support" / "port_prober.py").read_text()
MARK = f"planted-{uuid.uuid4().hex}"


def suite_with(lines):
    return SUITE.replace('ready = "/health"', lines)


@pytest.fixture
def run(toy_repository):
    """Return the result and the server's log. `first` is code that the server starts with."""
    server = (toy_repository.path / "server.py").read_text()

    def run_plan(first="", text=SUITE, files=None, **fields):
        head = toy_repository.commit(
            files={**speeds(), "server.py": first + server, **(files or {})}
        )
        plan, logs = plan_for(toy_repository, head, text, **fields), []
        order = Order(plan, lambda _, paths: logs.append(paths["server.log"].read_text()))
        (result,) = run_rounds([order], placement_for("none", None))
        return result, "".join(logs)

    return run_plan


@pytest.fixture
def planted(perfci_home, tmp_path, monkeypatch):
    """/tmp is hidden anyway, so here it is a place like /opt, and nothing hides by luck."""
    monkeypatch.setattr(sandbox, "_other_folders", list)
    monkeypatch.setattr(sandbox, "SEALED", (tmp_path / "etc-perfci",))
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setenv("PERFCI_GITHUB_APP_KEY_FILE", str(tmp_path / "opt/app.pem"))
    for name in ("PERFCI_TOKEN", "PERFCI_BROKER_URL", "PGPASSWORD"):
        monkeypatch.setenv(name, MARK)
    files = [perfci_home / "secret-key", perfci_home / "services/1.token-id"]
    files += [tmp_path / name for name in ("opt/app.pem", "etc-perfci/service.env", "user/.pgpass")]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(MARK)
    # As the worker holds its token.
    argv = [sys.executable, "-c", "input()"]
    with subprocess.Popen(argv, env={"PERFCI_TOKEN": MARK}, stdin=subprocess.PIPE) as holder:
        yield {"mark": MARK, "files": list(map(str, files)), "pids": [holder.pid]}
        holder.communicate(b"\n")


def found_by(run, planted, lines="", **fields):
    """What the build found, and what the server found."""
    build = "build = \"sh -c '{python} seeker.py > built.txt'\""
    files = {"planted.json": json.dumps(planted), "seeker.py": SEEKER}
    first = f"print(open('built.txt').read(), end='')\n{SEEKER}"
    result, log = run(first, suite_with(f"{build}\n{lines}"), files, **fields)
    assert result.state == "done", result.failure
    return [json.loads(line[6:]) for line in log.splitlines() if line.startswith("found:")]


def test_with_no_sandbox_code_gets_no_secret_in_its_variables_but_can_read_them(run, planted):
    for found in found_by(run, planted):
        assert set(found) >= {*planted["files"], f"/proc/{planted['pids'][0]}/environ"}
        assert all(place.startswith("/") for place in found)


@pytest.mark.parametrize("trusted", [True, False])
def test_in_the_sandbox_it_finds_none(run, planted, monkeypatch, trusted):
    monkeypatch.setenv("PERFCI_SANDBOX", "all" if trusted else "")

    assert found_by(run, planted, trusted=trusted) == [[], []]


def test_a_suite_that_names_their_folders_does_not_bring_them_back(
    run, planted, monkeypatch, tmp_path, perfci_home
):
    monkeypatch.setenv("PERFCI_SANDBOX", "all")
    (tmp_path / "user/link").symlink_to(perfci_home)
    named = [tmp_path, tmp_path / "user/link", perfci_home / "services", "/proc", "/"]
    named += planted["files"][:4]
    planted["files"].append(str(tmp_path / "user/link/secret-key"))

    assert found_by(run, planted, f'env = {{ A = "{":".join(map(str, named))}" }}') == [[], []]


@pytest.mark.parametrize("trusted", [True, False])
def test_a_build_has_the_users_rust_and_only_a_branchs_has_index_passwords(
    monkeypatch, tmp_path, trusted
):
    home = tmp_path / "user"
    for name in (
        ".cargo/bin/cargo",
        ".rustup/cargo",
        ".netrc",
        ".cargo/credentials.toml",
        ".ssh/id",
    ):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(f"#!/bin/sh\necho {name}\n")
        (home / name).chmod(0o700)
    # As rustup's stub does.
    (home / ".cargo/bin/cargo").write_text("#!/bin/sh\nexec ~/.rustup/cargo\n")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", f"{home}/.cargo/bin:{os.environ['PATH']}")
    script = (
        "cargo && cd && for f in .netrc .cargo/cred* .ssh/id; do test -s $f && echo $f; done; :"
    )

    with open_workspace(trusted=trusted, sandbox=True, cancelled=threading.Event()) as workspace:
        said = workspace.run("build", "it", ["sh", "-c", script], workspace.scratch, {})

    assert said.split() == [".rustup/cargo", *[".netrc"] * trusted]


@pytest.mark.slow
def test_trusted_code_fills_the_shared_caches_and_keeps_hugging_face(
    run, monkeypatch, tmp_path, perfci_home
):
    monkeypatch.setenv("PERFCI_SANDBOX", "all")
    monkeypatch.setenv("HF_TOKEN", "hf_planted")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    for name in ("hf", "index"):
        (tmp_path / name).mkdir()
    write_wheel(tmp_path / "index", "tool", "1.0", {"tool.py": ""})
    text = suite_with(f'install = [".", "--no-index", "--find-links {tmp_path}/index"]')
    first = """
import layer, os, pathlib, subprocess, tool
assert os.environ["HF_TOKEN"] == "hf_planted" and os.getpid() < 10
assert not pathlib.Path(tool.__file__).read_text()
if os.access(tool.__file__, os.W_OK):
    pathlib.Path(tool.__file__).write_text("# Only this launch sees this.")
subprocess.run(["git", "log", "-1"], check=True)
pathlib.Path(os.environ["HF_HOME"], "model").touch()
os.makedirs(os.environ["VLLM_CACHE_ROOT"], exist_ok=True)
"""
    for value in ("VALUE = 1", "VALUE = 2"):
        result, _ = run(first, text, project_files(["tool"], value))
        assert result.state == "done", result.failure

    kept = perfci_home / "environments"
    layers = kept.glob("layer-" + "?" * 20 + "/lib/*/site-packages/tool.py")
    assert [each.read_text() for each in layers] == [""]
    assert len(list(kept.glob("compiled-*/vllm"))) == 2
    assert (tmp_path / "hf/model").exists()
    assert list((perfci_home / "uv").iterdir())


def test_untrusted_code_cannot_read_a_stored_hugging_face_token(
    run, planted, monkeypatch, tmp_path
):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "opt"))
    monkeypatch.setenv("HF_TOKEN", MARK)
    (tmp_path / "opt/token").write_text(MARK)
    planted["files"].append(str(tmp_path / "opt/token"))

    assert found_by(run, planted, trusted=False) == [[], []]


def test_nothing_of_the_checkout_runs_before_the_sandbox_is_up(run, tmp_path):
    """Neither a program named as the sandbox's, nor a library that the suite has preloaded."""
    outside = tmp_path / "ran-outside"
    lines = """build = "chmod +x bwrap"
env = { PATH = "{checkout}:/usr/bin:/bin", LD_PRELOAD = "{checkout}/absent.so" }"""
    files = {"bwrap": f"#!/bin/sh\ntouch {outside}\n"}

    result, log = run("", suite_with(lines), files, trusted=False)

    assert result.state == "done", result.failure
    assert not outside.exists()
    # The loader complains once for each program that it starts: here, the server alone.
    assert log.count("absent.so") == 1


def test_trusted_code_cannot_have_perfci_follow_a_link_out(run, monkeypatch, perfci_home):
    monkeypatch.setenv("PERFCI_SANDBOX", "all")

    result, _ = run(text=suite_with(f'build = "ln -s {perfci_home} ../env"'))

    assert "lead out of its sandbox" in result.failure.reason


def test_a_setting_that_cannot_be_kept_is_refused_before_any_run(monkeypatch):
    monkeypatch.setenv("PERFCI_SANDBOX", "yes")
    with pytest.raises(BadInput, match="choose from untrusted, all"):
        placement_for("none", None)

    monkeypatch.setenv("PERFCI_SANDBOX", "all")
    monkeypatch.setattr(sandbox, "sandbox_available", lambda: False)
    with pytest.raises(BadInput, match="bubblewrap cannot run"):
        placement_for("none", None)


@pytest.mark.slow
def test_a_sandboxed_server_can_be_profiled(run, monkeypatch):
    monkeypatch.setenv("PERFCI_SANDBOX", "all")
    monkeypatch.setattr(profiles, "MIN_SAMPLING_S", 1)

    diagnosis = run(text=TOY_SUITE, kind="profile")[0].diagnosis

    if any("ptrace" in note for note in diagnosis.notes):
        pytest.skip("needs ptrace")
    assert diagnosis.head.samples


@pytest.mark.parametrize(("trusted", "expected"), [(True, ["index", "own"]), (False, ["index"])])
def test_a_fork_reaches_only_the_hosts_ports_that_are_named_in_a_url(run, trusted, expected):
    with (
        socket.create_server(("127.0.0.1", 0)) as index,
        socket.create_server(("127.0.0.1", 0)) as own,
    ):
        places = {"index": index.getsockname(), "own": own.getsockname()}
        lines = f"""build = "sh -c '{{python}} prober.py > built.txt'"
env = {{ UV_INDEX = "http://localhost:{places["index"][1]}/simple" }}"""
        first = f"print(open('built.txt').read(), end='')\n{PROBER}"
        files = {"ports.json": json.dumps(places), "prober.py": PROBER}
        result, log = run(first, suite_with(lines), files, trusted=trusted)

    assert result.state == "done", result.failure
    assert log.splitlines()[:2] == [f"reached: {json.dumps(expected)}"] * 2


def test_a_confined_launch_has_what_its_suite_names_and_is_asked_before_it_is_killed(
    run, monkeypatch, tmp_path
):
    monkeypatch.setenv("PERFCI_SANDBOX", "all")
    monkeypatch.setenv("PERFCI_SHARED_FOLDERS", str(tmp_path / "shared"))
    for name in ("tool/bin/tool", "tool/lib/library", "template", "shared/file"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    lines = f"""args = "speed.json --tool {tmp_path}/tool/bin/tool --template={tmp_path}/template"
env = {{ VLLM_CACHE_ROOT = "{tmp_path}/cache" }}
processes = [{{ name = "store", command = "{{python}} store.py {{port}}" }}]"""
    store = "open('/dev/shm/tensor', 'w')\nexec(open('plain.py').read())"
    first = f"""
import os, signal
assert all(map(os.path.exists, ["{tmp_path}/tool/lib/library", "/dev/shm/tensor"]))
assert os.access("{tmp_path}/template", os.R_OK) and not os.access("{tmp_path}/template", os.W_OK)
open("{tmp_path}/cache/kernel", "w")
signal.signal(signal.SIGTERM, lambda *_: open("{tmp_path}/shared/asked", "w") and os._exit(0))
"""
    plain = (Path(__file__).parents[2] / "support" / "toy_server.py").read_text()

    result, _ = run(first, suite_with(lines), {"store.py": store, "plain.py": plain})

    assert result.state == "done", result.failure
    assert (tmp_path / "cache/kernel").exists()
    assert (tmp_path / "shared/asked").exists()
    assert not Path("/dev/shm/tensor").exists()


def test_of_the_rest_of_the_disk_it_sees_only_what_its_interpreter_has_linked(
    run, monkeypatch, tmp_path
):
    monkeypatch.setenv("PERFCI_SANDBOX", "all")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    (packages,) = tmp_path.glob("env/lib/python*/site-packages")
    origin = {"url": (tmp_path / "my engine").as_uri(), "dir_info": {"editable": True}}
    files = {
        tmp_path / "my engine/engine.py": "",
        packages / "engine.pth": str(tmp_path / "my engine"),
        packages / "engine-1.dist-info/METADATA": "Name: engine\nVersion: 1",
        packages / "engine-1.dist-info/direct_url.json": json.dumps(origin),
    }
    for path, text in files.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    first = "import engine, os\nassert not os.path.exists('/var/log')\n"

    result, _ = run(first, suite_with(f'interpreter = "{tmp_path}/env"'))

    assert result.state == "done", result.failure


def test_a_failure_that_the_sandbox_may_have_caused_says_how_to_open_it(run, monkeypatch, tmp_path):
    monkeypatch.setenv("PERFCI_SANDBOX", "all")
    (tmp_path / "weights").touch()

    result, _ = run(f"open('{tmp_path}/weights')\n")

    assert "PERFCI_SHARED_FOLDERS" in result.failure.reason


def test_a_host_with_no_firewall_refuses_unless_the_risk_is_accepted(run, monkeypatch):
    monkeypatch.setattr(ports, "firewall_available", lambda: False)
    monkeypatch.delenv("PERFCI_PORTS", raising=False)
    with pytest.raises(BadInput, match="PERFCI_PORTS=open"):
        placement_for("none", None)

    monkeypatch.setenv("PERFCI_PORTS", "open")
    assert run()[0].state == "done"


def test_a_worker_that_cannot_confine_code_says_how_to_enable_that_or_accept_the_risk(
    perfci, tmp_path
):
    service = {"PERFCI_SERVICE_URL": f"http://127.0.0.1:{free_port()}", "PERFCI_TOKEN": "perfci_x"}
    env = os.environ | service | {"PATH": str(tmp_path), "PERFCI_SANDBOX": ""}

    done = perfci("worker", "--gpus", "none", env=env, timeout_s=60)

    assert done.returncode == EXIT_BAD_INPUT
    assert "Install the package bubblewrap. Or set PERFCI_SANDBOX=untrusted" in done.stderr


SHOWS_DEVICES = """
import threading
from workers.workspace.workspace import open_workspace
with open_workspace(trusted=False, cancelled=threading.Event()) as workspace:
    opens = "for n in /dev/nvidia* /dev/sda; do head -c1 $n >/dev/null 2>&1 && echo $n; done"
    print(workspace.run("build", "opening", ["sh", "-c", f"{opens}; true"], workspace.scratch, {}))
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make device files")
def test_a_gpus_device_files_can_be_opened_and_no_others():
    """In a /dev of its own, copies of /dev/zero stand in for a GPU and a disk."""
    own_devices = ["bwrap", "--dev-bind", "/", "/", "--dev", "/dev", "--cap-add", "ALL"]
    names = "nvidia0 nvidiactl nvidia-uvm sda"
    make = f'mount -o remount,dev /dev; for n in {names}; do mknod /dev/$n c 1 5; done; exec "$@"'

    argv = [*own_devices, "sh", "-c", make, "sh", sys.executable, "-c", SHOWS_DEVICES]
    opened = subprocess.check_output(argv, text=True).split()

    assert sorted(opened) == ["/dev/nvidia-uvm", "/dev/nvidia0", "/dev/nvidiactl"]
