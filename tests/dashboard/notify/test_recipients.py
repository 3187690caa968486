"""Who gets a mail is decided as it leaves, and pages tell what became of it."""

import pytest

from dashboard.actions.people import change_user
from dashboard.models import Outbox, Subscription, User
from tests.support.site import signed_in, words_of


@pytest.fixture
def ada(site):
    user = User.objects.create(username="ada", email="ada@example.org")
    Subscription.start(user, site.project)
    return user


@pytest.fixture
def keeper(site):
    return signed_in("keeper", is_maintainer=True)


CHANGES = {
    "disabled": (lambda user, project: change_user(user, "disabled", None), []),
    "unsubscribed": (Subscription.stop, []),
    "moved": (
        lambda user, project: change_user(user, None, "new@example.org"),
        ["new@example.org"],
    ),
}


@pytest.mark.parametrize(("change", "reached"), CHANGES.values(), ids=CHANGES)
def test_a_recovery_goes_to_those_who_get_mail_now(site, inbox, ada, change, reached):
    alert = site.open_alert(site.repository.commit())
    change(ada, site.project)
    alert.resolve(alert.bad)
    site.settle()
    assert inbox.recipients == ["ada@example.org", *reached]


@pytest.mark.parametrize(("change", "reached"), CHANGES.values(), ids=CHANGES)
def test_mail_that_waited_follows_a_change(site, inbox, ada, keeper, change, reached):
    inbox.stop()
    site.open_alert(site.repository.commit())
    change(ada, site.project)
    inbox.start()
    site.settle()
    site.settle()

    assert inbox.recipients == reached
    not_sent, _, sent = words_of(keeper.get("/outbox/")).partition("Sent most recently")
    assert "ada@example.org" in not_sent.partition("Not sent")[2]
    assert "ada@example.org" not in sent


def test_the_account_page_stops_mail_that_the_suite_asks_for(site, inbox, keeper):
    site.configure('notify = ["Keeper@example.org"]')
    assert "Unsubscribe from toy" in words_of(keeper.get("/account/"))

    keeper.post("/projects/toy/subscription/")
    site.open_alert(site.repository.commit())

    assert inbox.recipients == []
    assert "Subscribe to toy" in words_of(keeper.get("/account/"))
    settings = words_of(keeper.get("/projects/toy/settings/"))
    assert "Keeper@example.org in the suite unsubscribed" in settings


def test_a_550_is_tried_once_and_can_be_sent_again(site, inbox, ada, keeper):
    inbox.refusing["ada@example.org"] = "550 No such user"
    site.open_alert(site.repository.commit())
    inbox.refusing.clear()
    site.settle()
    assert inbox.recipients == []
    assert "550 No such user" in keeper.get("/outbox/").text

    keeper.post(f"/outbox/{Outbox.objects.get().pk}/resend/")
    site.settle()

    assert inbox.recipients == ["ada@example.org"]


def test_mail_that_a_missing_sign_in_holds_up_is_kept(site, inbox, ada):
    inbox.refusing["ada@example.org"] = "530 Authentication required"
    site.open_alert(site.repository.commit())
    assert Outbox.objects.get().state == "waiting"


def test_an_assignee_is_told_and_hears_of_the_recovery(site, inbox, keeper):
    User.objects.create(username="bo", email="bo@example.org")
    site.configure('notify = ["perf@example.org"]')
    alert = site.open_alert(site.repository.commit())

    keeper.post(alert.get_absolute_url(), {"assignee": "bo"})
    alert.resolve(alert.bad)
    site.settle()

    subjects = [mail["Subject"] for mail in inbox.mails if mail["To"] == "bo@example.org"]
    assert [subject.split()[1] for subject in subjects] == ["Assigned", "Recovered"]
