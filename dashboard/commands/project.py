from pathlib import Path
from typing import Any

import click

from dashboard.commands.where import post_or_run
from perfci.commands.output import json_option, print_json


@click.group()
def command() -> None:
    """Add a project to the service."""


@command.command()
@click.argument("suite", type=click.Path(path_type=Path))
@click.option(
    "--public/--private", default=None, help="Whether anyone may read it.  [at first: private]"
)
@json_option
def add(suite: Path, public: bool | None, as_json: bool) -> None:
    """Add the project that SUITE describes, or update its suite."""
    from perfci.suite.reader import MAX_SUITE_BYTES
    from perfci.system.text_files import read_text

    path = suite / "perfci.toml" if suite.is_dir() else suite
    text, folder = read_text(path, MAX_SUITE_BYTES), path.absolute().parent

    def locally() -> dict[str, Any]:
        from dashboard.actions.projects import save_project
        from dashboard.actions.responses import ProjectSaved

        return ProjectSaved.of(*save_project(text, str(path), folder, public=public)).model_dump()

    body = {"suite": text, "source": str(path), "folder": str(folder), "public": public}
    saved = post_or_run("projects", body, locally)
    if as_json:
        print_json(saved)
        return
    verb, scenarios = "Added" if saved["created"] else "Updated", ", ".join(saved["scenarios"])
    click.echo(f"{verb} {saved['name']}, with scenarios: {scenarios}.")
