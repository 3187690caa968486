"""The tags and filters that every template has."""

from collections import defaultdict
from datetime import datetime
from typing import Any
from urllib.parse import parse_qsl, urlencode

from django import template
from django.template import Context
from django.utils import timezone
from django.utils.html import format_html
from django.utils.timesince import timesince

from dashboard.models import Project, Run
from dashboard.views.access import visible_projects

register = template.Library()

_SCENARIOS_NAMED = 3
_TONES = {
    "bad": ("regressed", "failed", "open", "confirmed", "breached", "worse"),
    "warn": (
        "inconclusive",
        "unresolved",
        "acknowledged",
        "undecided",
        "absent",
        "draining",
        "drained",
        "stale",
        "paused",
    ),
    "good": ("improved", "unchanged", "resolved", "healthy", "kept", "better"),
    "busy": ("running", "investigating"),
}


@register.filter
def tone(state: str) -> str:
    return next((name for name, states in _TONES.items() if state in states), "quiet")


@register.filter
def in_words(state: str) -> str:
    return state.replace("_", " ")


@register.filter
def badge(state: str) -> str:
    return format_html('<span class="badge {}">{}</span>', tone(state), in_words(state))


@register.filter
def simulated_badge(words: str | None) -> str:
    """Beside a figure: `words` say what was not real, and are empty where all was."""
    if not words:
        return ""
    return format_html('<span class="badge simulated" title="{}">simulated</span>', words)


@register.simple_tag
def changed_query(query: str, **changes: object) -> str:
    """Like Django's `querystring`, from any query. None takes a key out."""
    keys = dict(parse_qsl(query)) | changes
    return f"?{urlencode({key: value for key, value in keys.items() if value is not None})}"


@register.filter
def ago(moment: datetime | None) -> str:
    if moment is None:
        return ""
    recent = (timezone.now() - moment).total_seconds() < 60
    words = "just now" if recent else f"{timesince(moment, depth=1)} ago"
    exact = f"{moment:%Y-%m-%d %H:%M:%S} UTC"
    element = '<time datetime="{}" title="{}">{}</time>'
    return format_html(element, moment.isoformat(timespec="seconds"), exact, words)


@register.simple_tag(takes_context=True)
def nav_link(context: Context, path: str, label: str) -> str:
    request = context.get("request")
    if request and request.path == path:
        return format_html('<a href="{}" aria-current="page">{}</a>', path, label)
    return format_html('<a href="{}">{}</a>', path, label)


@register.inclusion_tag("parts/simulated.html", takes_context=True)
def simulated_notice(context: Context, run: Run | None = None) -> dict[str, Any]:
    """What is not real in this run, or in the page's project, or in any that can be seen."""
    request, project = context.get("request"), context.get("project")
    if run:
        # Its plan, since the suite may have changed since.
        words = run.plan.scenario.simulated
        return {"simulated": [(run.scenario, words.rstrip("."))] if words else []}
    projects = [project] if project else []
    if not project and hasattr(request, "user") and request:
        projects = list(visible_projects(request).order_by("name"))
    return {"simulated": [notice for each in projects for notice in _simulated_in(each)]}


def _simulated_in(project: Project) -> list[tuple[str, str]]:
    """What is simulated, under the project's name, or the scenarios' where others are real."""
    scenarios = project.suite_json.get("scenarios", {})
    names_by_words = defaultdict(list)
    for name, scenario in scenarios.items():
        if scenario.get("simulated"):
            names_by_words[scenario["simulated"].rstrip(".")].append(name)
    return [
        (project.name if len(names) == len(scenarios) else _some_of(project, names), words)
        for words, names in names_by_words.items()
    ]


def _some_of(project: Project, names: list[str]) -> str:
    more = len(names) - _SCENARIOS_NAMED
    named = ", ".join(names[:_SCENARIOS_NAMED])
    return f"{project.name} ({named} and {more} more)" if more > 0 else f"{project.name} ({named})"
