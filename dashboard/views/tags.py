"""The tags and filters that every template has."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from shlex import quote
from typing import Any
from urllib.parse import parse_qsl, urlencode

from django import template
from django.template import Context
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.safestring import mark_safe
from django.utils.timesince import timesince

from dashboard.models import Import, Project, Run, Series
from dashboard.summaries.commits import Difference, Figures
from dashboard.summaries.latest import Latest
from dashboard.summaries.metrics import source_of
from dashboard.summaries.runs import RunDetails
from dashboard.trends.grid import ScenarioMoves
from dashboard.views.guards import is_from_this_machine, program_for, visible_projects
from dashboard.views.trials import was_pruned
from perfci.diagnose.counts import COUNTS_NAME
from perfci.diagnose.html import render_diagnosis
from perfci.system.home import home_path
from perfci.text import first_few

register = template.Library()

Shown = Run | Series | Latest | Figures | Difference | ScenarioMoves

_SOURCES = {
    "imported": mark_safe('<span class="badge quiet">imported</span>'),
    "earlier_suite": mark_safe(
        '<span class="badge warn" title="The suite no longer measures this">earlier suite</span>'
    ),
}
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
_VIEWERS = {".folded.gz": "speedscope", ".json.gz": "Perfetto"}


@register.filter
def tone(state: str) -> str:
    return next((name for name, states in _TONES.items() if state in states), "quiet")


@register.filter
def in_words(state: str) -> str:
    return state.replace("_", " ").replace("-", " ")


@register.filter
def badge(state: str) -> str:
    return format_html('<span class="badge {}">{}</span>', tone(state), in_words(state))


@register.filter
def simulated_badge(words: str | None) -> str:
    """`words` say what was not real, and are empty where all was."""
    if not words:
        return ""
    return format_html('<span class="badge simulated" title="{}">simulated</span>', words)


@register.simple_tag
def changed_query(query: str, **changes: object) -> str:
    """Change any query string, as Django's `querystring` does the page's. None removes a key."""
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


@register.simple_tag
def source_badges(shown: Shown, project: Project, simulated: bool = True) -> str:
    """Beside a figure, say whatever sets it apart from a real measurement of today's suite."""
    badges = [
        _SOURCES.get(source_of(project, shown.scenario, shown.fingerprint), ""),
        simulated_badge(shown.simulated) if simulated else "",
    ]
    return format_html_join(" ", "{}", ([each] for each in badges if each))


@register.inclusion_tag("parts/simulated.html")
def simulated_notice(*lists: Iterable[Shown]) -> dict[str, Any]:
    """Say what is not real in the runs and figures that a page shows."""
    shown = [(each.scenario, each.simulated) for some in lists for each in some]
    return {
        "simulated": _scenarios_by_simulation(shown),
        "is_mixed": not all(words for _, words in shown),
    }


@register.inclusion_tag("parts/simulated.html", takes_context=True)
def simulated_in_suites(context: Context) -> dict[str, Any]:
    """Say what is not real in the page's project, or else in any project that can be seen."""
    request, project = context.get("request"), context.get("project")
    projects = [project] if project else []
    if not project and hasattr(request, "user") and request:
        projects = list(visible_projects(request).order_by("name"))
    notices, is_mixed = [], False
    for each in projects:
        scenarios = each.suite_json.get("scenarios", {}).items()
        shown = [(keys.get("launch") or name, keys.get("simulated")) for name, keys in scenarios]
        is_partly_real = not all(words for _, words in shown)
        is_mixed |= is_partly_real
        notices += [
            (f"{each.name} ({names})" if is_partly_real else each.name, words)
            for names, words in _scenarios_by_simulation(shown)
        ]
    if notices and not is_mixed:
        is_mixed = Import.objects.filter(project__in=projects).exists()
    return {"simulated": notices, "is_mixed": is_mixed}


def _scenarios_by_simulation(shown: Iterable[tuple[str, str | None]]) -> list[tuple[str, str]]:
    """Gather the names of the scenarios under the words for what they simulate."""
    names = defaultdict(list)
    for name, words in dict.fromkeys(shown):
        if words:
            names[words.rstrip(".")].append(name)
    return [(first_few(some), words) for words, some in names.items()]


@register.simple_tag(takes_context=True)
def perfci(context: Context) -> str:
    """Return the start of a `perfci` command that finds this service's data when pasted."""
    request = context.get("request")
    if not (request and is_from_this_machine(request)):
        return "perfci"
    return f"PERFCI_HOME={quote(str(home_path()))} {quote(program_for(request))}"


@register.inclusion_tag("run/diagnosis.html")
def diagnosis_of(run: Run) -> dict[str, object]:
    arms = RunDetails(run).arms
    profiles = [
        (arm, name, viewer)
        for arm in arms
        for name in arm.trial.files()
        for ending, viewer in _VIEWERS.items()
        if name.endswith(ending) and name != COUNTS_NAME
    ]
    html = render_diagnosis(run.diagnosis) if run.diagnosis else ""
    pruned = any(was_pruned(arm.trial) for arm in arms)
    return {"run": run, "html": html, "profiles": profiles, "was_pruned": pruned}
