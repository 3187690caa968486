"""How commands print: results on standard output, progress on standard error."""

import json

import click

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON value instead of text."
)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2, allow_nan=False))
