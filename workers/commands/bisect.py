from pathlib import Path

import click

from workers.commands.options import measuring_options


@click.command("bisect")
@click.option("--good", required=True, metavar="REV", help="A revision from before it got slower.")
@click.option("--bad", required=True, metavar="REV", help="A later revision that is slower.")
@measuring_options
def command(
    suite: Path,
    names: tuple[str, ...],
    good: str,
    bad: str,
    gpus: str | None,
    ray: str | None,
    as_json: bool,
) -> None:
    """Find where it got slower, and why."""
    from perfci.commands.output import print_json
    from perfci.commands.terminal import print_lines
    from perfci.report.comparison import EXIT_STATUS
    from workers.standalone.bisect import bisect
    from workers.standalone.runner import Standalone

    host = Standalone(suite, names, gpus, ray)
    bisection = bisect(host, host.commit(good), host.commit(bad))
    print_lines(bisection.lines(host.mirror), to_stderr=as_json)
    if as_json:
        print_json(bisection.as_json())
    raise click.exceptions.Exit(EXIT_STATUS[bisection.outcome])
