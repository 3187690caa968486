"""Show results in the terminal, and write their reports."""

from collections.abc import Callable, Sequence
from pathlib import Path

import click

from perfci.commands.output import print_json
from perfci.commands.terminal import print_lines, print_summary, quoted_lines
from perfci.diagnose.text import diagnosis_lines
from perfci.errors import EXIT_NO_VERDICT, EXIT_OK
from perfci.report.comparison import EXIT_STATUS, Comparison, ScenarioResult
from perfci.report.grid import figures_summary, grid_summary
from perfci.report.markdown import comparison_report
from perfci.report.summary import Summary, summary_of


def present(
    comparison: Comparison, as_json: bool, report: Path | None, summary: Path | None
) -> None:
    """Print a comparison, write its reports, and exit with its status."""
    _print_sections(comparison, grid_summary, as_json)
    if as_json:
        print_json(comparison.as_json())
    if report:
        from perfci.report.html import render_report

        report.write_text(render_report(comparison), encoding="utf-8")
        click.echo(f"Wrote {report}", err=True)
    if summary:
        with summary.open("a", encoding="utf-8") as file:
            print(comparison_report(comparison), file=file)
    raise click.exceptions.Exit(EXIT_STATUS[comparison.outcome])


def present_figures(found: Sequence[ScenarioResult], as_json: bool) -> None:
    """Print each scenario's figures and exit, with an error if any failed or none was served."""
    results = Comparison(tuple(found))
    _print_sections(results, figures_summary, as_json)
    if as_json:
        shown = ("name", "failure", "trials", "simulated", "files")
        scenarios = [{key: each.as_json()[key] for key in shown} for each in results.served]
        commit = found[0].plan.head or None
        print_json({"commit": commit, "scenarios": scenarios, "left_out": results.left_out})
    has_failed = not results.served or any(each.outcome == "failed" for each in results.served)
    raise click.exceptions.Exit(EXIT_NO_VERDICT if has_failed else EXIT_OK)


def _print_sections(results: Comparison, summarize: Callable[..., Summary], as_json: bool) -> None:
    for section in results.sections:
        if section.is_launch:
            print_summary(section.name, summarize(section.found), to_stderr=as_json)
        for found in section.in_detail:
            _print_scenario(found, to_stderr=as_json)
        _print_files(section.found, to_stderr=as_json)


def _print_scenario(found: ScenarioResult, *, to_stderr: bool) -> None:
    summary, failure = summary_of(found.plan, found.result), found.result.failure
    print_summary(found.plan.scenario.name, summary, to_stderr=to_stderr)
    lines = []
    if failure and failure.log_tail:
        lines += ["The log ends:", *quoted_lines(failure.log_tail)]
    if found.diagnosis:
        lines += ["", *diagnosis_lines(found.diagnosis)]
    if found.profile_files:
        lines.append(f"Profiles: {found.profile_files}")
    print_lines(lines, to_stderr=to_stderr)


def _print_files(found: Sequence[ScenarioResult], *, to_stderr: bool) -> None:
    if any(
        each.result.trials or (each.result.failure and each.result.failure.log_tail)
        for each in found
    ):
        first = found[0]
        folder = first.files.parent if first.plan.scenario.launch else first.files
        print_lines([f"Logs, samples and commands: {folder}"], to_stderr=to_stderr)
