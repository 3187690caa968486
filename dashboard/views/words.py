"""Filters that put figures and changes into perfci's own words."""

from collections.abc import Iterable

from django import template

from dashboard.models import Investigation, Project, Series
from dashboard.summaries.alerts import first_cause_label, place_of, simulated_of
from dashboard.summaries.commits import measurement_of
from dashboard.summaries.latest import Latest
from dashboard.summaries.names import natural_key
from dashboard.summaries.runs import result_phrase, shell_line, status_of
from perfci.wording import figure_text, metric_label

register = template.Library()

_UNITS_S = {"days": 86400, "h": 3600, "min": 60}

for _function in (
    first_cause_label,
    metric_label,
    place_of,
    result_phrase,
    shell_line,
    simulated_of,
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
def budget_of(latest: Latest, project: Project) -> str:
    scenario = project.suite.scenarios.get(latest.scenario)
    budget_pct = scenario.max_overhead_pct if scenario else None
    return "" if budget_pct is None else f", budget {budget_pct:g}%"


@register.filter
def in_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=natural_key)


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
    """An open alert is bad news, but an open investigation is no news yet."""
    is_open = investigation.state == Investigation.State.OPEN
    return "investigating" if is_open else investigation.state
