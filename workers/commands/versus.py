from pathlib import Path

import click

from perfci.errors import BadInput
from workers.commands.options import commit_option, comparison_options


@click.command("versus")
@commit_option
@comparison_options
def command(
    suite: Path,
    names: tuple[str, ...],
    commit: str | None,
    gpus: str | None,
    ray: str | None,
    as_json: bool,
    profile: bool,
    report: Path | None,
    summary: Path | None,
) -> None:
    """Is the subject slower than its reference, and why?"""
    from workers.commands.presenting import present
    from workers.standalone.runner import Standalone

    host = Standalone(suite, names, gpus, ray)
    scenarios = [each for each in host.scenarios if each.reference]
    for name in dict.fromkeys(e.launch or e.name for e in host.scenarios if not e.reference):
        if names or not scenarios:
            raise BadInput(f'{suite}: scenarios.{name}: versus needs a "reference"; name a target.')
        click.echo(f'{name}: left out, since it has no "reference"', err=True)
    head = host.commit(commit)
    plans = [host.plan("compare", scenario, head) for scenario in scenarios]
    present(host.compare(plans, always_profile=profile), as_json, report, summary)
