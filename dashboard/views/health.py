"""The service's health: /healthz for monitors, and the banner that every page shows."""

from collections.abc import Callable
from importlib.metadata import version

from django.http import HttpRequest, JsonResponse
from django.views.decorators.cache import never_cache

from dashboard.summaries.problems import Problem, service_problems, why_unhealthy
from perfci.wire.base import WIRE_VERSION

# For `perfci doctor` on a worker's host.
_VERSIONS = {"version": version("perfci"), "wire_version": WIRE_VERSION}


@never_cache
def healthz(request: HttpRequest) -> JsonResponse:
    problem = why_unhealthy()
    return JsonResponse(
        {"ok": not problem, "problem": problem, **_VERSIONS}, status=503 if problem else 200
    )


def banner(request: HttpRequest) -> dict[str, Callable[[], list[Problem]]]:
    """This context processor passes the function, so only templates that use it run queries."""
    return {"service_problems": service_problems}
