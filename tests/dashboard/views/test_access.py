import pytest

from dashboard.models import User
from dashboard.views.guards import readable_without_signing_in


@pytest.fixture
def is_open(db, rf, settings):
    settings.LOOPBACK_ONLY = True
    return lambda **headers: readable_without_signing_in(
        rf.get("/", headers={"host": "127.0.0.1:8000", **headers})
    )


def test_ones_own_machine_needs_no_sign_in_until_there_is_an_account(is_open):
    assert is_open()
    assert is_open(host="[::1]:8000")
    User.objects.create(username="first")
    assert not is_open()


def test_any_other_address_needs_a_sign_in(is_open, settings):
    settings.LOOPBACK_ONLY = False

    assert not is_open()


def test_what_comes_through_a_proxy_or_another_name_needs_a_sign_in(is_open):
    assert not is_open(x_forwarded_for="203.0.113.9")
    assert not is_open(host="perf.example.org")
