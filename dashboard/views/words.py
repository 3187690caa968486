"""Filters that put figures and changes into perfci's own words."""

from collections.abc import Iterable
from itertools import groupby

from django import template
from django.utils.html import format_html

from dashboard.models import Investigation, Project, Series
from dashboard.summaries.alerts import first_cause_label, place_of
from dashboard.summaries.commits import measurement_of
from dashboard.summaries.latest import Latest
from dashboard.summaries.metrics import scenario_named, scenario_order, source_of
from dashboard.summaries.runs import result_phrase, status_of
from dashboard.trends.grid import Move, ScenarioMoves
from perfci.formats.placing import IMPORTED
from perfci.report.reproduce import shell_line
from perfci.text import first_few
from perfci.wording.phrases import figure_text, metric_label

register = template.Library()

_UNITS_S = {"days": 86400, "h": 3600, "min": 60}

for _function in (
    first_cause_label,
    first_few,
    metric_label,
    place_of,
    result_phrase,
    shell_line,
    status_of,
):
    register.filter(_function)


@register.filter
def figure(value: float | None, metric: str) -> str:
    return figure_text(metric, value)


@register.simple_tag
def overhead_of(latest: Latest, project: Project) -> str:
    values = (latest.subject, latest.reference, latest.overhead_pct)
    roles = zip(Series.Role.values, values, strict=True)
    by_role = {role: value for role, value in roles if value is not None}
    return measurement_of(project, latest.scenario, latest.metric, by_role).overhead


@register.simple_tag
def commit_shared_by(figures: Iterable[Latest]) -> str:
    commits = {each.commit for each in figures}
    return commits.pop() if len(commits) == 1 else ""


@register.simple_tag
def budget_of(latest: Latest, project: Project) -> str:
    is_judged = source_of(project, latest.scenario, latest.fingerprint) == "suite"
    budget_pct = project.suite.scenarios[latest.scenario].max_overhead_pct if is_judged else None
    return "" if budget_pct is None else f", budget {budget_pct:g}%"


@register.inclusion_tag("parts/scenario_options.html")
def scenario_options(
    project: Project, names: Iterable[str], chosen: str | None = None, *, launches: bool = False
) -> dict[str, object]:
    """Group a launch's workloads. With `launches`, the whole group is a choice too."""
    ordered = sorted(names, key=scenario_order(project))
    groups = groupby(ordered, lambda name: scenario_named(project, name).launch)
    return {
        "groups": [(key, list(own)) for key, own in groups],
        "chosen": chosen,
        "launches": launches,
    }


@register.simple_tag
def move_in(row: ScenarioMoves, move: Move, row_link: str) -> str:
    """Build a cell without a template, which is too slow for a grid's hundreds of cells."""
    figures = (figure_text(move.metric, each) for each in (move.before, move.after))
    values = " → ".join(each.replace(" ", "\N{NO-BREAK SPACE}") for each in figures)
    cell = format_html(
        '<a href="{}&amp;metric={}">{}</a> <small>{}</small>',
        row_link,
        move.metric,
        move.change,
        values,
    )
    if (move.first_commit, move.last_commit) == (row.first_commit, row.last_commit):
        return cell
    commits = (move.first_commit[:7], move.last_commit[:7])
    return format_html("{} <small><code>{} → {}</code></small>", cell, *commits)


@register.filter
def duration(seconds: float) -> str:
    for unit, size_s in _UNITS_S.items():
        if seconds >= 2 * size_s:
            return f"{seconds / size_s:.0f} {unit}"
    return f"{seconds:.{0 if seconds >= 10 else 1}f} s"


@register.filter
def question(investigation: Investigation) -> str:
    scenario, bad = investigation.scenario, investigation.bad.short_sha
    if investigation.kind == Investigation.Kind.BUDGET:
        return f"Is {scenario} over its budget at {bad}?"
    if investigation.kind == Investigation.Kind.RECOVERY:
        return f"Has {scenario} recovered by {bad}?"
    since = f"after {investigation.good.short_sha} and " if investigation.good else ""
    return f"Did {scenario} get worse {since}by {bad}?"


@register.filter
def progress_of(investigation: Investigation) -> str:
    """Say "investigating" for an open one, since "open" has the colour of a regression."""
    if investigation.fingerprint == IMPORTED:
        return "imported"
    is_open = investigation.state == Investigation.State.OPEN
    return "investigating" if is_open else investigation.state
