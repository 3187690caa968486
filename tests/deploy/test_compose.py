"""Compose reads the files. No container is started."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from perfci.cli import main
from tests.support.deployment import DEPLOY, bare_environment


@pytest.fixture
def config(tmp_path):
    for compose in (["docker-compose"], ["docker", "compose"]):
        if shutil.which(compose[0]) and not subprocess.run([*compose, "version"]).returncode:
            break
    else:
        pytest.skip("needs Docker Compose")
    copy = shutil.copytree(DEPLOY, tmp_path / "deploy")

    def read(example, filled_with):
        folder = (copy / example).parent
        (folder / ".env").write_text((copy / example).read_text().replace("=\n", filled_with))
        argv = [*compose, "config", "--format", "json"]
        return subprocess.run(argv, cwd=folder, env=bare_environment(), capture_output=True)

    return read


EXAMPLES = ["compose/service.env", "compose/worker/worker.env"]


@pytest.mark.parametrize("example", EXAMPLES)
def test_its_commands_are_ones_that_perfci_takes_and_its_ports_stay_on_loopback(config, example):
    services = json.loads(config(example, filled_with="=filled\n").stdout)["services"].values()

    ours = [each for each in services if "build" in each]
    assert ours
    for each in ours:
        name, *args = each["command"]
        main.get_command(None, name).make_context(name, args)
        dockerfile = Path(each["build"]["context"], each["build"]["dockerfile"])
        assert f" AS {each['build']['target']}\n" in dockerfile.read_text()
    assert all(port["host_ip"] == "127.0.0.1" for s in services for port in s.get("ports", []))


@pytest.mark.parametrize("example", EXAMPLES)
def test_it_does_not_start_with_its_secrets_left_blank(config, example):
    done = config(example, filled_with="=\n")
    assert done.returncode
    assert b"set it in .env" in done.stderr
