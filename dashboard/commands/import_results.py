import dataclasses
import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dashboard.commands.where import call_service, is_remote, project_path
from perfci.commands.output import json_option, print_json

if TYPE_CHECKING:
    from perfci.formats.result import BenchmarkResult
    from perfci.formats.summary import ImportSummary


@click.command()
@click.argument(
    "files", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="FILE..."
)
@click.option("--project", help="Store the results in this project's history.")
@click.option("--commit", default="", metavar="REV", help="For results that name none.")
@click.option("--scenario", default="", help="Default: the model and load that the file names.")
@click.option("--testbed", default="", help='The hardware, in your words. Default: "imported".')
@click.option("--role", type=click.Choice(["subject", "reference"]), help="Default: subject.")
@click.option("--columns", default="", metavar="A,B", help="The header of a CSV that has none.")
@click.option("--replace", is_flag=True, help="Drop what earlier imports said of these points.")
@click.option("--dry-run", is_flag=True, help="Show what was read, and store nothing.")
@json_option
def command(
    files: tuple[Path, ...],
    project: str | None,
    columns: str,
    replace: bool,
    dry_run: bool,
    as_json: bool,
    **place: str | None,
) -> None:
    """Read other tools' results, and add them to a project's history.

    Takes files of vLLM, SGLang, GuideLLM, AIPerf, GenAI-Perf, inference-perf, InferenceX,
    Llumnix and nvidia-smi, CSV of commits and metrics, and `perfci export`, and knows each by its
    content. All are stored or none, and importing them again changes nothing.
    """
    from perfci.formats.placing import Place, placed
    from perfci.formats.reader import read_file
    from perfci.formats.result import fields_of, within_limits

    read = within_limits(one for path in files for one in read_file(path, columns, blank_rows=True))
    results = placed(read, Place(**{name: given or "" for name, given in place.items()}))
    del read
    summary = None
    if project is not None:
        results, summary = _store(project, results, replace, dry_run)
    results = [result for result in results if not result.is_blank_row]
    stored = None if dry_run else summary
    if as_json:
        listed = [fields_of(result) for result in results]
        preview = {"preview": summary.model_dump()} if summary and dry_run else {}
        print_json({"results": listed, "stored": stored and stored.model_dump(), **preview})
    else:
        _print(results, summary, dry_run)


def _store(
    project: str, results: list["BenchmarkResult"], replace: bool, dry_run: bool
) -> tuple[list["BenchmarkResult"], "ImportSummary | None"]:
    if is_remote():
        return _send(project, results, replace, dry_run)
    from dashboard.bootstrap import start_django
    from perfci.system.home import SQLITE_NAME, home_path

    # With no service's data here, a dry run only reads the files, and leaves no database behind.
    has_data = os.environ.get("PERFCI_DATABASE_URL") or (home_path() / SQLITE_NAME).exists()
    if dry_run and not has_data:
        return results, None
    start_django()
    from dashboard.actions.projects import project_named
    from dashboard.imports.storing import store

    return store(project_named(project), results, replace=replace, dry_run=dry_run)


def _send(
    project: str, results: list["BenchmarkResult"], replace: bool, dry_run: bool
) -> tuple[list["BenchmarkResult"], "ImportSummary | None"]:
    """Upload only the figures, as one file, so that any number of large files is one import."""
    import httpx

    from perfci.formats.export import as_json
    from perfci.formats.summary import ImportSummary

    # The file is written in parts, so that the service need parse only one of them at a time.
    parts = (results[at : at + 1000] for at in range(0, len(results), 1000))
    file = ("results.json", b"".join("".join(as_json(part)).encode() for part in parts))
    options = {"replace": replace, "dry_run": dry_run}
    form = httpx.Request("POST", "/", data=options, files={"files": file})
    headers = {"Content-Type": form.headers["Content-Type"]}
    answer = call_service(
        "POST", f"{project_path(project)}/imports", content=form.read(), headers=headers
    )
    summary = ImportSummary.model_validate(answer["stored"] or answer["preview"])
    # The service may have stored some under another scenario, apart from earlier imports.
    names = summary.renamed
    return [
        dataclasses.replace(it, scenario=names[it.scenario]) if it.scenario in names else it
        for it in results
    ], summary


def _print(
    results: list["BenchmarkResult"], summary: "ImportSummary | None", dry_run: bool
) -> None:
    from perfci.formats.summary import RESULTS_SHOWN, figures_of, notes_of, place_of

    for result in results[:RESULTS_SHOWN]:
        click.echo(f"{result.source}: {result.format}, {place_of(result)}")
        for label, figure in figures_of(result):
            click.echo(f"  {label:<28}{figure}")
    if len(results) > RESULTS_SHOWN:
        click.echo(f"And {len(results) - RESULTS_SHOWN:,} more results; --json lists them all.")
    for note in (*notes_of(results), *(summary.notes if summary else ())):
        click.echo(f"Note: {note}")
    if summary and summary.pooled:
        click.echo("To replace them, run this command again with --replace.")
    if dry_run:
        click.echo("This was a dry run, so nothing was stored.")
    elif summary is None:
        click.echo("There is no --project, so nothing was stored.")
    else:
        click.echo(summary.sentence)
        for url in summary.alerts:
            click.echo(f"Unconfirmed alert: {url}")
