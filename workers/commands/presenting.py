"""Show a comparison in the terminal, and write its reports."""

from pathlib import Path

import click

from perfci.commands.output import print_json
from perfci.commands.terminal import print_lines, print_summary, quoted_lines
from perfci.diagnose.text import diagnosis_lines
from perfci.report.comparison import EXIT_STATUS, Comparison, ScenarioResult
from perfci.report.markdown import scenario_report
from perfci.report.summary import summary_of


def present(
    comparison: Comparison, as_json: bool, report: Path | None, summary: Path | None
) -> None:
    """Ends the command, with the comparison's exit status."""
    for found in comparison.scenarios:
        _print_scenario(found, to_stderr=as_json)
    if as_json:
        print_json(comparison.as_json())
    if report:
        from perfci.report.html import render_report

        report.write_text(render_report(comparison), encoding="utf-8")
        click.echo(f"Wrote {report}", err=True)
    if summary:
        with summary.open("a", encoding="utf-8") as file:
            for found in comparison.scenarios:
                print(scenario_report(found.plan, found.result, found.diagnosis), file=file)
    raise click.exceptions.Exit(EXIT_STATUS[comparison.outcome])


def _print_scenario(found: ScenarioResult, *, to_stderr: bool) -> None:
    summary, failure = summary_of(found.plan, found.result), found.result.failure
    print_summary(found.plan.scenario.name, summary, to_stderr=to_stderr)
    lines = []
    if failure and failure.log_tail:
        lines += ["The log ends:", *quoted_lines(failure.log_tail)]
    if found.diagnosis:
        lines += ["", *diagnosis_lines(found.diagnosis), f"Profiles: {found.profile_files}"]
    if found.result.trials or (failure and failure.log_tail):
        lines.append(f"Logs, samples and commands: {found.files}")
    print_lines(lines, to_stderr=to_stderr)
