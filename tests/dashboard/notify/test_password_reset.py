import re

import pytest
from django.test import Client

from dashboard.actions.people import add_user, change_user
from dashboard.models import Outbox
from tests.support.smtp import text_of

NEW = "a much better phrase"


@pytest.fixture
def ada(site):
    return add_user("ada", "ada@example.org", "the forgotten one", "viewer")


def ask(site, address="ADA@example.org"):
    return site.client.post("/password-reset/", {"email": address}, headers={"Host": "other.test"})


def sign_in(password):
    return Client().post("/sign-in/", {"username": "ada", "password": password}).status_code


def test_the_mailed_link_sets_a_password_once_and_ends_a_lockout(site, inbox, ada, settings):
    for _ in range(5):
        sign_in("a guess")
    ask(site)
    site.settle()
    link = re.search(r"http\S+", text_of(inbox.mails[0]))[0]
    assert link.startswith(f"{settings.PUBLIC_URL}/password-reset/")
    assert link.split("/")[-2] not in str(list(Outbox.objects.values()))

    form = site.client.get(link).url
    site.client.post(form, {"new_password1": NEW, "new_password2": NEW})

    assert sign_in(NEW) == 302
    assert "no longer works" in Client().get(link).text


def test_the_answer_tells_nobody_which_addresses_have_accounts(site, inbox, ada):
    assert ask(site, "nobody@example.org").url == ask(site).url
    site.settle()
    assert inbox.recipients == ["ada@example.org"]


def test_asking_again_and_again_floods_no_mailbox(site, inbox, ada):
    for _ in range(5):
        ask(site)
    # Two, if the requests fell into two periods.
    assert Outbox.objects.count() <= 2


@pytest.mark.parametrize("change", [("disabled", None), (None, "new@example.org")])
def test_no_link_leaves_for_an_account_that_has_changed_since(site, inbox, ada, change):
    ask(site)
    change_user(ada, *change)
    site.settle()
    assert inbox.recipients == []
