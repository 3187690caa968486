import re

import pytest
from django.test import Client

from dashboard.actions.people import add_user
from dashboard.models import Subscription, Token, User
from tests.support.site import words_of

PASSWORD = "correct horse battery"


def sign_in(password, name="newcomer", **more):
    return Client().post("/sign-in/", {"username": name, "password": password, **more})


def test_with_no_account_the_page_says_how_to_make_one(db, client):
    assert "perfci user add NAME" in client.get("/sign-in/").text


def test_signing_in_leads_only_to_this_site(db):
    add_user("newcomer", "", PASSWORD, "viewer")

    assert sign_in(PASSWORD, next="/fleet/").url == "/fleet/"
    assert sign_in(PASSWORD, next="https://example.org/").url == "/"


def test_five_wrong_passwords_lock_that_name_alone(db):
    for name in ("newcomer", "other"):
        add_user(name, "", PASSWORD, "viewer")

    assert [sign_in("wrong").status_code for _ in range(5)] == [200] * 4 + [429]
    assert "Try again in 15 min" in sign_in(PASSWORD).text
    assert sign_in(PASSWORD, "other").status_code == 302


def test_a_token_is_shown_once_and_works_until_it_is_revoked(site):
    page = site.maintainer.post("/tokens/", {"name": "script", "scope": "read"}).text
    secret = re.search(r"perfci_[\w-]+", page)[0]
    script = Client(headers={"Authorization": f"Bearer {secret}"})
    assert script.get("/api/v1/projects").status_code == 200
    assert secret not in site.maintainer.get("/account/").text

    site.maintainer.post(f"/tokens/{Token.objects.get(name='script').pk}/revoke/")

    assert script.get("/api/v1/projects").status_code == 401


def test_a_viewer_subscribes_and_unsubscribes(site):
    site.add(1)

    site.viewer.post("/projects/toy/subscription/", {"subscribed": "yes"})
    assert Subscription.objects.get().user.username == "viewer"

    site.viewer.post("/projects/toy/subscription/")
    assert not Subscription.objects.exists()


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"name": "VIEWER"}, "already an account"),
        ({"name": "a b"}, "valid username"),
        ({"password": "password"}, "too common"),
        ({"email": "nope"}, "valid email"),
    ],
)
def test_a_bad_account_is_refused_with_the_reason(site, fault, words):
    answer = site.maintainer.post("/people/", {"name": "newcomer", "password": PASSWORD, **fault})

    assert words in words_of(answer)
    assert User.objects.count() == 2


def test_a_demoted_maintainer_loses_their_tokens_but_the_last_one_stays(site):
    site.maintainer.post("/people/", {"name": "second", "password": PASSWORD, "role": "maintainer"})
    first, second = User.objects.filter(is_maintainer=True).order_by("pk")
    secret = Token.issue("theirs", "full", second)

    for user in (second, first):
        site.maintainer.post(f"/people/{user.pk}/", {"role": "viewer"})

    assert list(User.objects.filter(is_maintainer=True)) == [first]
    assert Token.matching(secret) is None


def test_unsubscribing_after_the_session_ended_says_that_nothing_was_saved(site):
    site.add(1)

    page = site.visitor.post("/projects/toy/subscription/", headers={"Referer": "/account/"})

    assert "Nothing was saved" in page.text
    assert "/sign-in/?next=%2Faccount%2F" in page.text
