"""Reports in GitHub's Markdown, with users' text escaped."""

import re

from perfci.diagnose.text import account_summary, no_cause
from perfci.report.comparison import Comparison
from perfci.report.grid import grid_summary
from perfci.report.reproduce import command_for
from perfci.report.summary import Summary, summary_of
from perfci.wire.diagnosis import Diagnosis
from perfci.wire.results import Plan, RunResult

_MARKUP = re.compile(r"[\\`*_\[\]<>|~&#$!]")
# A zero-width space after these keeps a name, an issue's number or an address from linking.
_LINK_START = re.compile(r"[@#]|:(?=//)|\bwww(?=\.)|\bGH(?=-\d)")


def escape(text: str) -> str:
    """Return one line that renders as written, and mentions nobody."""
    unlinked = _LINK_START.sub("\\g<0>\u200b", " ".join(text.split()))
    return _MARKUP.sub(r"\\\g<0>", unlinked)


def code_block(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"


def verdict_blocks(summary: Summary) -> list[str]:
    """Return what follows the headline: a narrow table, and the notes."""
    blocks = []
    if summary.table:
        cells = [[escape(cell) for cell in row] for row in summary.table]
        for row, outcomes in zip(cells[1:], summary.cell_outcomes, strict=False):
            row[:] = [
                f"**{cell}**" if cell and outcome in ("regressed", "failed") else cell
                for cell, outcome in zip(row, outcomes, strict=False)
            ]
        header, *rows = map(" | ".join, cells)
        rule = " | ".join(["---"] * len(summary.header))
        blocks.append("\n".join(f"| {line} |" for line in (header, rule, *rows)))
    if summary.notes:
        blocks.append("\n".join(f"- {escape(note)}" for note in summary.notes))
    return blocks


def repeat_blocks(plan: Plan) -> list[str]:
    return ["<details><summary>To repeat it</summary>", code_block(command_for(plan)), "</details>"]


def comparison_report(comparison: Comparison) -> str:
    reports = []
    for section in comparison.sections:
        if section.is_launch:
            grid = grid_summary(section.found)
            blocks = [f"### {escape(section.name)}", f"**{escape(grid.headline)}**"]
            reports.append("\n\n".join([*blocks, *verdict_blocks(grid)]) + "\n")
        reports += [scenario_report(e.plan, e.result, e.diagnosis) for e in section.in_detail]
    return "\n".join(reports)


def scenario_report(plan: Plan, result: RunResult, diagnosis: Diagnosis | None = None) -> str:
    summary = summary_of(plan, result)
    blocks = [f"### {escape(plan.scenario.name)}", f"**{escape(summary.headline)}**"]
    blocks += verdict_blocks(summary)
    if diagnosis:
        blocks += cause_blocks(diagnosis)
    if result.failure and result.failure.log_tail:
        blocks.append(code_block(result.failure.log_tail))
    blocks += repeat_blocks(plan)
    return "\n\n".join(blocks) + "\n"


def cause_blocks(diagnosis: Diagnosis) -> list[str]:
    causes = [
        f"**{diagnosis.label_of(rank)}:** {escape(f'{cause.summary} {cause.advice}')}"
        for rank, cause in enumerate(diagnosis.causes)
    ]
    account = [escape(account_summary(diagnosis))] if diagnosis.time_parts else []
    return [*account, *(causes or [no_cause(diagnosis)]), *map(escape, diagnosis.notes)]
