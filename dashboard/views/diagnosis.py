"""A profile run's diagnosis, as pages embed it."""

from django import template
from django.http import HttpRequest, HttpResponse
from django.views.decorators.cache import cache_control
from django.views.decorators.http import require_safe

from dashboard.models import Run
from dashboard.summaries.runs import RunDetails
from dashboard.views.trials import was_pruned
from perfci.diagnose.counts import COUNTS_NAME
from perfci.diagnose.html import DIAGNOSIS_CSS, render_diagnosis

register = template.Library()

_VIEWERS = {".folded.gz": "speedscope", ".json.gz": "Perfetto"}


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


@require_safe
@cache_control(max_age=60)
def stylesheet(request: HttpRequest) -> HttpResponse:
    return HttpResponse(DIAGNOSIS_CSS, "text/css; charset=utf-8")
