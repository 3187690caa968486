from pathlib import Path

import click

from workers.commands.options import measuring_options


@click.command("bisect")
@click.option("--good", required=True, metavar="REV", help="A revision, or release, from before.")
@click.option("--bad", required=True, metavar="REV", help="A later one that is slower.")
@click.option("--package", metavar="NAME", help="Search this package's releases, not commits.")
@measuring_options
def command(
    suite: Path,
    names: tuple[str, ...],
    good: str,
    bad: str,
    package: str | None,
    gpus: str | None,
    ray: str | None,
    as_json: bool,
) -> None:
    """Find where it got slower, and why."""
    from perfci.commands.output import print_json
    from perfci.commands.terminal import print_lines
    from perfci.report.comparison import EXIT_STATUS
    from workers.standalone.bisect import bisect_commits, bisect_releases
    from workers.standalone.runner import Standalone

    host = Standalone(suite, names, gpus, ray)
    if package is None:
        bisection = bisect_commits(host, host.commit(good), host.commit(bad))
    else:
        bisection = bisect_releases(host, package, good, bad)
    print_lines(bisection.lines(None if package else host.mirror), to_stderr=as_json)
    if as_json:
        print_json(bisection.as_json())
    raise click.exceptions.Exit(EXIT_STATUS[bisection.outcome])
