import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING
from urllib.parse import quote

import click

from dashboard.commands.where import REMOTE_TIMEOUT_S

if TYPE_CHECKING:
    from perfci.formats.result import Result


@click.command()
@click.argument("project")
@click.option("--scenario", help="Only this one.")
@click.option("--csv/--json", "as_csv", default=False, help="Default: JSON.")
def command(project: str, scenario: str | None, as_csv: bool) -> None:
    """Print a project's whole history, in a form that `perfci import` reads."""
    from perfci.formats import export

    results = _results(project, scenario)
    for text in (export.as_csv if as_csv else export.as_json)(results):
        sys.stdout.buffer.write(text.encode())


def _results(project: str, scenario: str | None) -> Iterable["Result"]:
    if os.environ.get("PERFCI_SERVICE_URL"):
        from perfci.formats.export import exported_result
        from perfci.system.api_client import Remote

        answer = Remote.from_environment().call(
            "GET",
            f"projects/{quote(project, safe='')}/export",
            params={} if scenario is None else {"scenario": scenario},
            timeout=REMOTE_TIMEOUT_S,
        )
        return (exported_result({"source": "", **each}, project) for each in answer["results"])
    from dashboard.bootstrap import start_django

    start_django()
    from dashboard.actions.projects import project_named
    from dashboard.imports.exporting import exported

    return exported(project_named(project), scenario)
