from click.testing import CliRunner
from django.test import Client

from dashboard.commands.user import command
from dashboard.models import User
from perfci.errors import BadInput


def run(*args, typed):
    return CliRunner().invoke(command, args, input=f"{typed}\n")


def signs_in(password):
    return (
        Client().post("/sign-in/", {"username": "first", "password": password}).status_code == 302
    )


def test_the_first_account_is_a_maintainer_who_can_sign_in(db):
    assert run("add", "first", typed="correct horse").output == "Added first, a maintainer.\n"
    assert signs_in("correct horse")


def test_a_new_password_ends_a_lockout(db):
    run("add", "first", typed="correct horse")
    assert not any(signs_in(each) for each in [*"12345", "correct horse"])

    run("password", "first", typed="battery staple")

    assert signs_in("battery staple")


def test_an_empty_password_makes_no_account(db):
    assert isinstance(run("add", "first", typed="").exception, BadInput)
    assert not User.objects.exists()
