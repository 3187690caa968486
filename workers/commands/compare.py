from pathlib import Path

import click

from workers.commands.options import comparison_options


@click.command("compare")
@click.option("--base", required=True, metavar="REV", help="The revision to compare with.")
@click.option("--head", required=True, metavar="REV", help="A revision, or WORKTREE.")
@comparison_options
def command(
    suite: Path,
    names: tuple[str, ...],
    base: str,
    head: str,
    gpus: str | None,
    ray: str | None,
    as_json: bool,
    profile: bool,
    report: Path | None,
    summary: Path | None,
) -> None:
    """Is head slower than base, and why?"""
    from workers.commands.presenting import present
    from workers.standalone.runner import Standalone

    host = Standalone(suite, names, gpus, ray)
    base, head = host.commit(base), host.commit(head)
    if base == head:
        click.echo(f"perfci: --base and --head are both {head[:7]}.", err=True)
    plans = [host.plan("compare", scenario, head, base) for scenario in host.scenarios]
    present(host.compare(plans, always_profile=profile), as_json, report, summary)
