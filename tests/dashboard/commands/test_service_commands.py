import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from perfci.system.processes import free_port
from tests.support.service import Service

pytestmark = pytest.mark.slow


def test_commands_that_start_at_once_share_one_new_database(perfci):
    with ThreadPoolExecutor() as pool:
        done = list(pool.map(lambda name: perfci("token", "create", name), "ab"))

    assert [(each.returncode, each.stderr) for each in done] == [(0, "")] * 2
    assert [len(each.stdout.split()) for each in done] == [1, 1]


def test_other_commands_link_to_the_port_that_the_service_listens_on(tmp_path):
    with Service(tmp_path / "home") as service:
        service.up("--no-worker")
        assert service.query("Alert(pk=1).url") == f"{service.url}/alerts/1/"


def test_a_port_in_use_is_bad_input(perfci):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = perfci("up", "--port", taken.getsockname()[1])

    assert done.returncode == 2
    assert "--port" in done.stderr


@pytest.mark.parametrize(
    ("args", "setting", "value", "status"),
    [
        (["token", "create", "ci"], "PERFCI_DATABASE_URL", "mysql://127.0.0.1/x", 2),
        (["token", "create", "ci"], "PERFCI_BROKER_URL", "nonsense", 2),
        (["token", "create", "ci"], "PERFCI_DATABASE_URL", "postgresql://127.0.0.1:{port}/x", 3),
        (["worker"], "PERFCI_SERVICE_URL", "", 2),
    ],
)
def test_a_bad_setting_is_named_without_a_traceback(
    perfci, monkeypatch, args, setting, value, status
):
    monkeypatch.setenv(setting, value.format(port=free_port()))

    done = perfci(*args)

    assert (done.returncode, done.stdout) == (status, "")
    assert setting in done.stderr
    assert "Traceback" not in done.stderr
