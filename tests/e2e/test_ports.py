"""A launch whose server listens on every address, as a second host sees it."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.hosts import two_hosts
from tests.support.images import can_run_podman, private_podman
from tests.support.plans import ONE_UNTIMED_ROUND
from tests.support.processes import eventually

PERFCI = Path(sys.executable).with_name("perfci")
SERVER = Path(__file__).parents[1] / "support" / "toy_server.py"
# With no capabilities, root is as any other user.
AS_A_USER = ["setpriv", "--bounding-set=-all"]
# Podman cannot do without the others.
NO_NETWORK_ADMIN = ["setpriv", "--bounding-set=-net_admin"]
OPENS_A_PORT = """
import os, socket, time
ray = socket.create_server(("0.0.0.0", 6379))
open("listening", "w")
while not os.path.exists("go-on"):
    time.sleep(0.05)
"""
CALL = "import socket, sys; socket.create_connection((sys.argv[1], 6379), 1)"


@pytest.mark.parametrize(
    ("user", "in_image", "setting", "is_reached"),
    [
        (AS_A_USER, False, "", False),
        (AS_A_USER, False, "open", True),
        ([], True, "", False),
        (NO_NETWORK_ADMIN, True, "", False),
    ],
    ids=["default", "open", "image", "image-of-a-user"],
)
def test_no_other_host_reaches_a_launch(tmp_path, user, in_image, setting, is_reached):
    suite = ONE_UNTIMED_ROUND.replace('= "plain"', '= "mine"')
    (tmp_path / "server.py").write_text(OPENS_A_PORT + SERVER.read_text())
    (tmp_path / "speed.json").write_text("{}")
    env = os.environ | {"PERFCI_PORTS": setting, "PERFCI_SANDBOX": ""}
    with two_hosts() as (own, other), ExitStack() as held:
        if in_image:
            if not can_run_podman():
                pytest.skip("needs Podman and runc, as root")
            podman = held.enter_context(private_podman())
            env["PERFCI_CONTAINER_RUNTIME"] = podman.setting
            image = podman.make_image("localhost/python:1")
            suite = suite.replace('ready = "/health"', f'image = "{image}"')
        (tmp_path / "perfci.toml").write_text(suite)
        command = held.enter_context(
            subprocess.Popen(
                own.argv(*user, PERFCI, "versus", tmp_path, "--json"),
                env=env,
                stdout=subprocess.PIPE,
            )
        )
        try:
            eventually(lambda: (tmp_path / "listening").exists() or command.poll() is not None, 300)
            argv = [sys.executable, "-S", "-c", CALL, own.address]
            calls = [subprocess.run(host.argv(*argv), capture_output=True) for host in (own, other)]
        finally:
            (tmp_path / "go-on").touch()

        assert [call.returncode == 0 for call in calls] == [True, is_reached]
        (scenario,) = json.loads(command.communicate()[0])["scenarios"]
        assert [trial["completed"] for trial in scenario["trials"]] == [4, 4]
