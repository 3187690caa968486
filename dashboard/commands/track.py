from typing import Any

import click

from dashboard.commands.where import call_or_run, project_path
from perfci.commands.output import json_option, print_json
from perfci.text import count_of


@click.command()
@click.argument("project")
@click.argument("revisions", metavar="REV_OR_RANGE")
@click.option("--scenario", "scenarios", multiple=True, help="Only this one; may be repeated.")
@click.option("--retry", is_flag=True, help="Also queue commits whose run failed.")
@json_option
def command(
    project: str, revisions: str, scenarios: tuple[str, ...], retry: bool, as_json: bool
) -> None:
    """Queue track runs of a commit or a range.

    A..B is the first-parent commits after A, up to B; ..B starts at the first commit. These
    runs are never skipped, and never queued twice.
    """

    def locally() -> dict[str, Any]:
        from dashboard.actions.projects import Tracked, project_named
        from dashboard.scheduling.tracking import track

        runs, already = track(project_named(project), revisions, scenarios, retry=retry)
        return Tracked.of(runs, already).model_dump()

    body = {"revisions": revisions, "scenarios": scenarios, "retry": retry}
    tracked = call_or_run("POST", f"{project_path(project)}/track", locally, body)
    if as_json:
        print_json(tracked)
        return
    count, already = len(tracked["queued"]), tracked["already_tracked"]
    rest = f"; {already} already tracked" if already else ""
    click.echo(f"Queued {count_of(count, 'run')}{rest}.")
