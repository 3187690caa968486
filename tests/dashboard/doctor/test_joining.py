import pytest

from dashboard.doctor import joining
from dashboard.models import Token, Worker
from dashboard.scheduling.heartbeats import beat


@pytest.fixture
def examined(live_server, monkeypatch):
    def examine(token, url=live_server.url):
        monkeypatch.setenv("PERFCI_SERVICE_URL", url)
        monkeypatch.setenv("PERFCI_TOKEN", token)
        return {each.name: f"{each.state} {each.detail}" for each in joining.check_joining()}

    return examine


def test_a_good_token_passes_and_registers_no_worker(examined):
    beat("scheduler")
    said = examined(Token.issue("box", "worker"))
    assert [line.split()[0] for line in said.values()] == ["ok", "ok", "ok"]
    assert not Worker.objects.exists()


def test_a_token_that_cannot_work_is_told_from_one_that_is_unknown(examined):
    assert "--scope worker" in examined(Token.issue("box", "read"))["token"]
    assert "Create a new token" in examined("perfci_unknown")["token"]
    assert examined("")["token"].startswith("failed set PERFCI_TOKEN")


def test_it_passes_on_what_ails_the_service(examined):
    assert "the scheduler is not running" in examined("any")["service"]


def test_it_says_which_side_to_upgrade(examined, monkeypatch):
    monkeypatch.setattr(joining, "WIRE_VERSION", joining.WIRE_VERSION + 1)
    assert examined("any")["version"].endswith("Upgrade the service.")


@pytest.mark.parametrize("url", ["", "127.0.0.1:8000", "http://[", "{service}/projects"])
def test_an_address_that_is_not_the_services_fails(examined, live_server, url):
    [said] = examined("any", url.format(service=live_server.url)).values()
    assert said.startswith("failed")
    assert "PERFCI_SERVICE_URL" in said
