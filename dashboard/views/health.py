"""Whether the service can work. The broker is left out: without it work only starts later."""

from importlib.metadata import version

from django.db import Error
from django.http import HttpRequest, JsonResponse
from django.utils import timezone
from django.views.decorators.cache import never_cache

from dashboard.models.fleet import SILENCE, Heartbeat
from dashboard.scheduling.heartbeats import is_alive
from perfci.wire.base import WIRE_VERSION

# What can be wrong with a job. While it is, its scheduler sends a heartbeat named "PROBLEM JOB".
JOB_PROBLEMS = {"stuck": "is stuck", "failing": "keeps failing"}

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
        return "; ".join(_job_problems()) or None
    except Error:
        return "the database does not answer"


def _job_problems() -> list[str]:
    recent = Heartbeat.objects.filter(at__gte=timezone.now() - SILENCE).order_by("part")
    named = (heartbeat.part.partition(" ") for heartbeat in recent)
    return [
        f'the scheduler\'s job "{job}" {JOB_PROBLEMS[problem]}'
        for problem, _, job in named
        if problem in JOB_PROBLEMS
    ]
