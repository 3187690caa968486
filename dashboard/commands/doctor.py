import os
from pathlib import Path

import click

from perfci.commands.output import json_option, print_json
from perfci.errors import EXIT_BAD_INPUT


@click.command()
@click.argument("suite", type=click.Path(path_type=Path), required=False)
@click.option("--mail-to", metavar="ADDRESS", help="Also send a test mail to this address.")
@click.option("--slack", is_flag=True, help="Also post a test message to Slack.")
@json_option
def command(suite: Path | None, mail_to: str | None, slack: bool, as_json: bool) -> None:
    """Check this host and its settings, and say what to fix.

    It also checks what SUITE needs, by default the perfci.toml in this folder.

    Run it as the user, and with the environment, of the service or the worker. It sends no message
    unless asked, and neither creates nor migrates a database.
    """
    from dataclasses import asdict

    from dashboard.doctor.examination import examine

    if suite is None and os.path.exists("perfci.toml"):  # noqa: PTH110 (false in a closed folder)
        suite = Path("perfci.toml")
    checks = []
    for check in examine(suite, mail_to, slack):
        checks.append(check)
        if not as_json:
            click.echo(f"{check.state:<8}{check.name}: {check.detail}")
    if as_json:
        print_json({"checks": [asdict(check) for check in checks]})
    if any(check.state == "failed" for check in checks):
        raise click.exceptions.Exit(EXIT_BAD_INPUT)
