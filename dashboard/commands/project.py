from pathlib import Path
from typing import Any

import click

from dashboard.commands.where import call_or_run, project_path
from perfci.commands.output import json_option, print_json
from perfci.errors import BadInput, Conflict


@click.group()
def command() -> None:
    """Add, list, pause, resume and remove the service's projects."""


@command.command()
@click.argument("suite", type=click.Path(path_type=Path))
@click.option(
    "--public/--private", default=None, help="Whether anyone may read it.  [at first: private]"
)
@click.option("--yes", is_flag=True, help="Switch to an unrelated repository without asking.")
@json_option
def add(suite: Path, public: bool | None, yes: bool, as_json: bool) -> None:
    """Add the project that SUITE describes, or update its suite."""
    from perfci.suite.reader import MAX_SUITE_BYTES
    from perfci.system.text_files import read_text

    path = suite / "perfci.toml" if suite.is_dir() else suite
    text, folder = read_text(path, MAX_SUITE_BYTES), path.absolute().parent

    def save(may_switch: bool) -> Any:
        def locally() -> dict[str, Any]:
            from dashboard.actions.projects import ProjectSaved, save_project

            project, is_new = save_project(
                text, str(path), folder, public=public, may_switch_repository=may_switch
            )
            return ProjectSaved.of(project, is_new).model_dump()

        body = {"suite": text, "source": str(path), "folder": str(folder), "public": public}
        return call_or_run("POST", "projects", locally, body | {"switch_repository": may_switch})

    try:
        saved = save(may_switch=yes)
    except Conflict as conflict:
        _confirm(f"Warning: {conflict}\nSwitch all the same?", "nothing was changed")
        saved = save(may_switch=True)
    if as_json:
        print_json(saved)
        return
    verb, scenarios = "Added" if saved["created"] else "Updated", ", ".join(saved["scenarios"])
    click.echo(f"{verb} {saved['name']}, with scenarios: {scenarios}.")


@command.command("list")
@json_option
def list_projects(as_json: bool) -> None:
    """List the projects, and how each one is doing."""
    from perfci.commands.terminal import print_table

    def locally() -> dict[str, Any]:
        from dashboard.api.projects import describe_projects
        from dashboard.models import Project

        described = describe_projects(list(Project.objects.order_by("name")))
        return {"items": [each.model_dump(mode="json") for each in described]}

    projects = call_or_run("GET", "projects?limit=1000", locally)["items"]
    if as_json:
        print_json({"items": projects})
    elif projects:
        print_table([["name", "status", "alerts", "queued", "page"], *map(_row_of, projects)])
    else:
        click.echo("There is no project yet. Add one with `perfci project add SUITE`.")


@command.command()
@click.argument("name")
def pause(name: str) -> None:
    """Stop polling a project and starting its runs. A run that has started finishes."""

    def locally() -> None:
        from dashboard.actions.projects import pause_project, project_named

        pause_project(project_named(name))

    call_or_run("POST", f"{project_path(name)}/pause", locally)
    click.echo(f"Paused {name}.")


@command.command()
@click.argument("name")
def resume(name: str) -> None:
    """Go on with a paused project, and measure what was pushed meanwhile."""

    def locally() -> None:
        from dashboard.actions.projects import project_named, resume_project

        resume_project(project_named(name))

    call_or_run("POST", f"{project_path(name)}/resume", locally)
    click.echo(f"Resumed {name}.")


@command.command()
@click.argument("name")
@click.option("--yes", is_flag=True, help="Do not ask first.")
def remove(name: str, yes: bool) -> None:
    """Delete a project, with its history, runs, alerts and files. It cannot be undone."""

    def find_locally() -> None:
        from dashboard.actions.projects import project_named

        project_named(name)

    def remove_locally() -> None:
        from dashboard.actions.projects import project_named
        from dashboard.actions.removal import remove_project

        remove_project(project_named(name))

    if not yes:
        call_or_run("GET", project_path(name), find_locally)
        question = f"Remove {name}, with its history, runs and alerts? This cannot be undone."
        _confirm(question, f"{name} was not removed")
    call_or_run("DELETE", project_path(name), remove_locally)
    click.echo(f"Removed {name}.")


def _confirm(question: str, otherwise: str) -> None:
    try:
        click.confirm(question, abort=True, err=True)
    except click.Abort:
        raise BadInput(f"{otherwise}. Answer y, or add --yes.") from None


def _row_of(project: dict[str, Any]) -> list[str]:
    status = "paused" if project["paused"] else project["health"]
    counts = (str(project[key]) for key in ("active_alerts", "queued"))
    return [project["name"], status, *counts, project["url"]]
