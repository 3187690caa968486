from pathlib import Path

import click

from workers.commands.options import suite_options


@click.command("prepare")
@suite_options
@click.argument("revs", metavar="[REV]...", nargs=-1)
def command(suite: Path, names: tuple[str, ...], revs: tuple[str, ...]) -> None:
    """Install commits and fetch models now, to measure them later with no network."""
    from workers.standalone.preparing import prepare_commits
    from workers.standalone.runner import Standalone

    host = Standalone(suite, names, gpus="none", only_prepares=True)
    prepare_commits(host, revs, announce=lambda line: click.echo(line, err=True))
