"""Whether the service can work. The broker is left out: without it work only starts later."""

from importlib.metadata import version

from django.db import Error
from django.http import HttpRequest, JsonResponse
from django.utils import timezone
from django.views.decorators.cache import never_cache

from dashboard.models import Pulse
from dashboard.models.fleet import SILENCE
from dashboard.scheduling.heartbeats import is_alive
from perfci.wire.base import WIRE_VERSION

# What can be wrong with a job. While it is, its scheduler beats a pulse named "TROUBLE JOB".
JOB_TROUBLES = {"stuck": "is stuck", "failing": "keeps failing"}

# For `perfci doctor` on a worker's host.
_VERSIONS = {"version": version("perfci"), "wire_version": WIRE_VERSION}


@never_cache
def healthz(request: HttpRequest) -> JsonResponse:
    found = problem()
    return JsonResponse(
        {"ok": not found, "problem": found, **_VERSIONS}, status=503 if found else 200
    )


def problem() -> str | None:
    try:
        if not is_alive("scheduler"):
            return "the scheduler is not running"
        return "; ".join(_troubled_jobs()) or None
    except Error:
        return "the database does not answer"


def _troubled_jobs() -> list[str]:
    recent = Pulse.objects.filter(at__gte=timezone.now() - SILENCE).order_by("part")
    named = (pulse.part.partition(" ") for pulse in recent)
    return [
        f'the scheduler\'s job "{job}" {JOB_TROUBLES[trouble]}'
        for trouble, _, job in named
        if trouble in JOB_TROUBLES
    ]
