"""The commands that measure a suite on this host, with no service."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from perfci.errors import BadInput
from workers.commands.options import (
    commit_option,
    comparison_options,
    measuring_options,
    suite_options,
)

if TYPE_CHECKING:
    from workers.standalone.runner import Standalone


@click.command("run")
@commit_option
@measuring_options
def run(host: "Standalone", commit: str | None, as_json: bool) -> None:
    """Launch each scenario once, and print its figures."""
    from workers.commands.presenting import present_figures

    head = host.commit(commit)
    once = [scenario.model_copy(update={"rounds": 1}) for scenario in host.scenarios]
    present_figures(host.run_all([host.plan("track", each, head) for each in once]), as_json)


@click.command("compare")
@click.option("--base", required=True, metavar="REV", help="The revision to compare with.")
@click.option("--head", required=True, metavar="REV", help="A revision, or WORKTREE.")
@comparison_options
def compare(
    host: "Standalone",
    base: str,
    head: str,
    as_json: bool,
    profile: bool,
    report: Path | None,
    summary: Path | None,
) -> None:
    """Is head slower than base, and why?"""
    from workers.commands.presenting import present

    base, head = host.commit(base), host.commit(head)
    if base == head:
        click.echo(f"perfci: --base and --head are both {head[:7]}.", err=True)
    plans = [host.plan("compare", scenario, head, base) for scenario in host.scenarios]
    present(host.compare(plans, always_profile=profile), as_json, report, summary)


@click.command("versus")
@commit_option
@comparison_options
def versus(
    host: "Standalone",
    commit: str | None,
    as_json: bool,
    profile: bool,
    report: Path | None,
    summary: Path | None,
) -> None:
    """Is the subject slower than its reference, and why?"""
    from workers.commands.presenting import present

    scenarios = [each for each in host.scenarios if each.reference]
    for name in dict.fromkeys(e.launch or e.name for e in host.scenarios if not e.reference):
        if host.names or not scenarios:
            raise BadInput(
                f'{host.path}: scenarios.{name}: versus needs a "reference"; name a target.'
            )
        click.echo(f'{name}: left out, since it has no "reference"', err=True)
    head = host.commit(commit)
    plans = [host.plan("compare", scenario, head) for scenario in scenarios]
    present(host.compare(plans, always_profile=profile), as_json, report, summary)


@click.command("bisect")
@click.option("--good", required=True, metavar="REV", help="A revision, or release, from before.")
@click.option("--bad", required=True, metavar="REV", help="A later one that is slower.")
@click.option("--package", metavar="NAME", help="Search this package's releases, not commits.")
@measuring_options
def bisect(host: "Standalone", good: str, bad: str, package: str | None, as_json: bool) -> None:
    """Find where it got slower, and why."""
    from perfci.commands.output import print_json
    from perfci.commands.terminal import print_lines
    from perfci.report.comparison import EXIT_STATUS
    from workers.standalone.bisect import bisect_commits, bisect_releases

    if package is None:
        bisection = bisect_commits(host, host.commit(good), host.commit(bad))
    else:
        bisection = bisect_releases(host, package, good, bad)
    print_lines(bisection.lines(None if package else host.mirror), to_stderr=as_json)
    if as_json:
        print_json(bisection.as_json())
    raise click.exceptions.Exit(EXIT_STATUS[bisection.outcome])


@click.command("prepare")
@suite_options
@click.argument("revs", metavar="[REV]...", nargs=-1)
@click.option("--package", metavar="NAME", help="Install this package's releases, for `bisect`.")
@click.option("--good", metavar="RELEASE", help="With --package, the oldest release.")
@click.option("--bad", metavar="RELEASE", help="With --package, the newest release.")
def prepare(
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
    if package and good and bad:
        prepare_releases(host, package, good, bad)
    else:
        prepare_commits(host, revs)
