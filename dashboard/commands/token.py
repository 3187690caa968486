import os
from typing import Any

import click

from dashboard.commands.where import call_or_run, call_service, is_remote
from perfci.commands.output import json_option, print_json
from perfci.errors import BadInput


@click.group()
def command() -> None:
    """Create, list and revoke API tokens."""


@command.command()
@click.argument("name")
@click.option(
    "--scope",
    type=click.Choice(["full", "read", "worker"]),
    default="full",
    show_default=True,
    help="read: only look. worker: only claim runs and report on them.",
)
@json_option
def create(name: str, scope: str, as_json: bool) -> None:
    """Print a new token. Only its hash is stored, so it cannot be shown again."""

    def locally() -> dict[str, Any]:
        from dashboard.models import Token

        return {"token": Token.issue(name, scope)}

    # The API needs a token, so the first one can only be made in this host's database.
    if not os.environ.get("PERFCI_TOKEN") and is_remote():
        del os.environ["PERFCI_SERVICE_URL"]
        click.echo("PERFCI_TOKEN is not set, so this token is for this host's service.", err=True)
    created = call_or_run("POST", "tokens", locally, {"name": name, "scope": scope})
    if as_json:
        print_json(created)
    else:
        click.echo(created["token"])


@command.command("list")
@json_option
def list_tokens(as_json: bool) -> None:
    """List the tokens that are not revoked."""
    from perfci.commands.terminal import print_table

    tokens = _valid_tokens()
    if as_json:
        print_json({"items": tokens})
        return
    rows = [
        [str(each["id"]), each["name"], each["scope"], each["user"] or "", _last_use(each)]
        for each in tokens
    ]
    print_table([["id", "name", "scope", "owner", "last used"], *rows])


@command.command()
@click.argument("token", metavar="NAME_OR_ID")
def revoke(token: str) -> None:
    """Refuse a token from now on. A worker that uses it stops, and its run is queued again."""
    tokens = _valid_tokens()
    found = [each for each in tokens if str(each["id"]) == token]
    found = found or [each for each in tokens if each["name"] == token]
    if not found:
        raise BadInput(f'no token has the name or id "{token}". See `perfci token list`.')
    if len(found) > 1:
        ids = ", ".join(str(each["id"]) for each in found)
        raise BadInput(f'several tokens are named "{token}". Give one of their ids: {ids}.')
    if is_remote():
        call_service("DELETE", f"tokens/{found[0]['id']}")
    else:
        from dashboard.models import Token

        Token.objects.get(pk=found[0]["id"]).revoke()
    click.echo(f'Revoked the token "{found[0]["name"]}".')


def _valid_tokens() -> list[dict[str, Any]]:
    if is_remote():
        tokens: list[dict[str, Any]] = []
        while page := call_service("GET", "tokens", params={"offset": len(tokens)})["items"]:
            tokens += page
        return tokens
    from dashboard.bootstrap import start_django

    start_django()
    from dashboard.api.accounts import TokenListed
    from dashboard.models import Token

    return [TokenListed.from_orm(each).model_dump(mode="json") for each in Token.valid()]


def _last_use(token: dict[str, Any]) -> str:
    at = token["last_used_at"]
    return f"{at[:10]} {at[11:16]} UTC" if at else "never"
