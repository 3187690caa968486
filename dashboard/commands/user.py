import sys

import click

from perfci.errors import BadInput


@click.group()
def command() -> None:
    """Create accounts for the dashboard, on the service's own host.

    A password is asked for, or read from standard input where that is not a terminal.
    """


@command.command()
@click.argument("name")
@click.option("--email", default="", help="Where the alerts that they subscribe to go.")
@click.option("--viewer", is_flag=True, help="They may only read.  [default: a maintainer]")
def add(name: str, email: str, viewer: bool) -> None:
    """Create an account. From the first one on, private projects need signing in."""
    from dashboard.bootstrap import start_django

    start_django()
    from dashboard.actions.people import add_user

    user = add_user(name, email, _password(), "viewer" if viewer else "maintainer")
    click.echo(f"Added {user.username}, a {user.role}.")


@command.command()
@click.argument("name")
def password(name: str) -> None:
    """Set an account's password, and end its lockout."""
    from dashboard.bootstrap import start_django

    start_django()
    from dashboard.actions.people import set_password
    from dashboard.models import User

    user = User.objects.filter(username=name).first()
    if user is None:
        raise BadInput(f'there is no account named "{name}". Create it with `perfci user add`.')
    set_password(user, _password())
    click.echo(f"Changed the password of {name}.")


def _password() -> str:
    if not sys.stdin.isatty():
        return sys.stdin.readline().rstrip("\r\n")
    typed: str = click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    return typed
