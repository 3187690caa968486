"""What a disabled or demoted account could do before, it can do no longer."""

import pytest
from django.contrib.auth import get_user

from dashboard.actions.people import change_user
from dashboard.models import Token, User
from dashboard.notify.passwords import reset_tokens
from tests.support.site import signed_in


@pytest.fixture
def browser(db):
    User.objects.create(username="other", is_maintainer=True)
    return signed_in("ada", is_maintainer=True)


@pytest.fixture
def ada(browser):
    return User.objects.get(username="ada")


def test_enabling_an_account_again_revives_nothing(browser, ada):
    secret, link = Token.issue("script", "read", ada), reset_tokens.make_token(ada)
    assert get_user(browser) == ada

    change_user(ada, "disabled", None)
    assert not reset_tokens.check_token(ada, link)
    change_user(ada, "maintainer", None)

    ada.refresh_from_db()
    assert browser.get("/account/").status_code == 302
    assert Token.matching(secret) is None
    assert not reset_tokens.check_token(ada, link)
    browser.force_login(ada, "django.contrib.auth.backends.ModelBackend")
    assert browser.get("/account/").status_code == 200


def test_a_demoted_maintainer_reads_no_addresses(client, browser, ada):
    headers = {"Authorization": f"Bearer {Token.issue('script', 'read', ada)}"}
    assert client.get("/api/v1/outbox", headers=headers).status_code == 200
    change_user(ada, "viewer", None)
    assert client.get("/api/v1/outbox", headers=headers).status_code == 401
    assert browser.get("/account/").status_code == 200
