import json
from pathlib import Path

import psutil
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from perfci.system.processes import free_port
from tests.support.plans import TOY_SUITE, speeds
from tests.support.service import Service
from workers.workspace.sandbox import sandbox_available

SEEKER = (Path(__file__).parents[1] / "support" / "secret_seeker.py").read_text()
MARK = "planted-by-this-test"


def an_app_key():
    plain = (serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    key = rsa.generate_private_key(65537, 2048)
    return key.private_bytes(serialization.Encoding.PEM, *plain).decode()


@pytest.mark.skipif(not sandbox_available(), reason="needs bubblewrap")
def test_the_local_workers_code_reads_none_of_the_services_secrets(
    toy_repository, perfci_home, tmp_path
):
    # The suite names this folder, so the sandbox shows it: all but the key.
    shown = tmp_path / "opt"
    shown.mkdir()
    (shown / "app.pem").write_text(f"{MARK}\n{an_app_key()}")
    (shown / "notes").write_text(MARK)
    settings = {
        # As if it were not set.
        "PERFCI_SANDBOX": "",
        "PERFCI_GITHUB_WEBHOOK_SECRET": MARK,
        "PERFCI_GITHUB_APP_ID": "1",
        "PERFCI_GITHUB_APP_KEY_FILE": str(shown / "app.pem"),
        "PERFCI_GITHUB_API_URL": f"http://127.0.0.1:{free_port()}",
    }
    suite = TOY_SUITE.replace('ready = "/health"', f'env = {{ SHOWN = "{shown}" }}')
    suite = suite.replace('reference = "plain"\n', "").replace("rounds = 2", "rounds = 1")
    (tmp_path / "perfci.toml").write_text(suite)
    perfci_home.mkdir()
    (perfci_home / "secret-key").write_text(f"{MARK}-0123456789-abcdefghijklmnopqrstuvwxyz")

    with Service(perfci_home, **settings) as service:
        up = psutil.Process(service.up("--gpus", "none").process.pid)
        planted = {
            "mark": MARK,
            "files": list(map(str, [perfci_home / "secret-key", *sorted(shown.iterdir())])),
            "pids": [each.pid for each in (up, *up.children(recursive=True))],
        }
        server = SEEKER + (toy_repository.path / "server.py").read_text()
        files = {**speeds(), "server.py": server, "planted.json": json.dumps(planted)}
        toy_repository.commit(files=files)
        service.perfci("project", "add", tmp_path / "perfci.toml")
        service.perfci("track", "toy", "main")
        (run,) = service.settled_runs("toy")
        assert run["state"] == "done", run["failure"]

    (log,) = perfci_home.glob("trials/*/*/*/server.log")
    assert f'found: ["{shown}/notes"]' in log.read_text().splitlines()
