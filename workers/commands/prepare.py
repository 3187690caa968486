from functools import partial
from pathlib import Path

import click

from workers.commands.options import suite_options


@click.command("prepare")
@suite_options
@click.argument("revs", metavar="[REV]...", nargs=-1)
@click.option("--package", metavar="NAME", help="Install this package's releases, for `bisect`.")
@click.option("--good", metavar="RELEASE", help="With --package, the oldest release.")
@click.option("--bad", metavar="RELEASE", help="With --package, the newest release.")
def command(
    suite: Path,
    names: tuple[str, ...],
    revs: tuple[str, ...],
    package: str | None,
    good: str | None,
    bad: str | None,
) -> None:
    """Install commits and fetch models now, to measure them later with no network."""
    from workers.standalone.preparing import prepare_commits, prepare_releases
    from workers.standalone.runner import Standalone

    if (package or good or bad) and (revs or not (package and good and bad)):
        raise click.UsageError("Give --package, --good and --bad together, and then no REV.")
    host = Standalone(suite, names, gpus="none", only_prepares=True)
    announce = partial(click.echo, err=True)
    if package and good and bad:
        prepare_releases(host, package, good, bad, announce)
    else:
        prepare_commits(host, revs, announce)
