"""The tags and filters that every template has."""

from datetime import datetime
from typing import Any

from django import template
from django.template import Context
from django.utils import timezone
from django.utils.html import format_html
from django.utils.timesince import timesince

from dashboard.models import Run
from dashboard.views.access import visible_projects

register = template.Library()

_TONES = {
    "bad": ("regressed", "failed", "open", "confirmed", "breached"),
    "warn": (
        "inconclusive",
        "unresolved",
        "acknowledged",
        "undecided",
        "absent",
        "draining",
        "drained",
        "stale",
    ),
    "good": ("improved", "unchanged", "resolved", "healthy", "kept"),
    "busy": ("running", "investigating"),
}


@register.filter
def tone(state: str) -> str:
    return next((name for name, states in _TONES.items() if state in states), "quiet")


@register.filter
def badge(state: str) -> str:
    return format_html('<span class="badge {}">{}</span>', tone(state), state.replace("_", " "))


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
    said = (
        (each.name, scenario["simulated"].rstrip("."))
        for each in projects
        for scenario in each.suite_json.get("scenarios", {}).values()
        if scenario.get("simulated")
    )
    return {"simulated": list(dict.fromkeys(said))}
