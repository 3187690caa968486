import random

import pytest
from django.core.management import call_command
from django.core.management.base import SystemCheckError

from dashboard.config.checks import check_settings, refuse_unsafe_settings
from dashboard.config.environment import secret_key, secret_key_path
from dashboard.config.github import Account
from perfci.errors import BadInput
from perfci.system.processes import free_port
from tests.support.deployment import bare_environment

WEAK = ["hunter2", "x" * 64, "abcdefghij" * 6, "please-change-me-before-going-to-production"]


def found():
    return {each.id: each.is_serious() for each in check_settings()}


def test_the_defaults_pass_on_any_address(settings):
    settings.LOOPBACK_ONLY, settings.SECRET_KEY = False, secret_key()
    assert found() == {}


def test_random_keys_of_the_least_length_pass(settings):
    chance = random.Random(0)
    for _ in range(300):
        settings.SECRET_KEY = chance.randbytes(16).hex()
        assert found() == {}


@pytest.mark.parametrize("key", WEAK)
def test_a_weak_key_fails_djangos_checks(settings, key):
    settings.SECRET_KEY = key
    with pytest.raises(SystemCheckError, match=r"perfci\.secret_key") as refusal:
        call_command("check")
    assert key not in str(refusal.value)


def test_a_weak_key_is_borne_only_while_nobody_else_can_reach_the_service(settings):
    settings.LOOPBACK_ONLY, settings.SECRET_KEY = True, "hunter2"
    assert found() == {"perfci.secret_key": False}

    settings.PUBLIC_URL = "https://perf.example.org"
    assert found() == {"perfci.secret_key": True}


def test_a_key_that_every_user_can_read_is_refused():
    secret_key()
    secret_key_path().chmod(0o644)
    with pytest.raises(BadInput, match="chmod 600"):
        refuse_unsafe_settings()


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("DEBUG", True, {"perfci.debug": True}),
        ("SLACK_URL", "http://chat.example.org/hook", {"perfci.plain_http": True}),
        ("GITHUB", Account("http://git.example.org", "token"), {"perfci.plain_http": True}),
        ("GITHUB", Account("http://127.0.0.1:9", "token"), {}),
        ("GITHUB_WEBHOOK_SECRET", "hunter2", {"perfci.webhook_secret": False}),
        ("PUBLIC_URL", "http://perf.example.org", {"perfci.public_url": False}),
    ],
)
def test_other_settings_that_give_secrets_away(settings, name, value, expected):
    setattr(settings, name, value)
    assert found() == expected


@pytest.mark.parametrize("part", ["web", "scheduler"])
@pytest.mark.slow
def test_up_refuses_before_it_stores_anything(perfci, perfci_home, part):
    env = bare_environment(
        PERFCI_HOME=perfci_home,
        PERFCI_SECRET_KEY="change-me",
        PERFCI_PUBLIC_URL="https://perf.example.org",
    )
    done = perfci("up", "--only", part, "--port", free_port(), env=env, timeout_s=60)
    assert done.returncode == 2
    assert "PERFCI_SECRET_KEY is short" in done.stderr
    assert not list(perfci_home.glob("*.sqlite3"))
