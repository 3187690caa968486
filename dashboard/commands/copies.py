"""The commands that copy the service's data out, and back in."""

import signal
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dashboard.commands.where import call_service, is_remote, project_path

if TYPE_CHECKING:
    from perfci.formats.result import BenchmarkResult


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def backup(file: Path) -> None:
    """Write the service's data to one archive, even while it runs."""
    from dashboard.bootstrap import explaining_database_errors, read_settings

    # When systemd or `timeout` stops the command, it tidies up as it does after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    read_settings()
    from dashboard.storage.backup import back_up

    with explaining_database_errors():
        back_up(file)
    size = f"{file.stat().st_size:,} bytes"
    click.echo(f"Wrote {file} ({size}). It holds secrets, so keep it private.", err=True)


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def restore(file: Path) -> None:
    """Fill an empty database and PERFCI_HOME from a backup."""
    from dashboard.bootstrap import explaining_database_errors, read_settings, start_django

    # When systemd or `timeout` stops the command, it tidies up as it does after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    read_settings()
    from dashboard.storage.restore import restore as restore_from

    with explaining_database_errors():
        manifest = restore_from(file)
    start_django()
    click.echo(f"Restored the backup of {manifest.made_at:%Y-%m-%d %H:%M} UTC.", err=True)


@click.command()
@click.argument("project")
@click.option("--scenario", help="Only this one.")
@click.option("--csv/--json", "as_csv", default=False, help="Default: JSON.")
def export(project: str, scenario: str | None, as_csv: bool) -> None:
    """Print a project's whole history, in a form that `perfci import` reads."""
    from perfci.formats import export

    results = _results(project, scenario)
    for text in (export.as_csv if as_csv else export.as_json)(results):
        sys.stdout.buffer.write(text.encode())


def _results(project: str, scenario: str | None) -> Iterable["BenchmarkResult"]:
    if is_remote():
        from perfci.formats.export import exported_result

        params = {} if scenario is None else {"scenario": scenario}
        answer = call_service("GET", f"{project_path(project)}/export", params=params)
        return (exported_result({"source": "", **each}, project) for each in answer["results"])
    from dashboard.bootstrap import start_django

    start_django()
    from dashboard.actions.projects import project_named
    from dashboard.imports.exporting import exported

    return exported(project_named(project), scenario)
