"""/healthz, for monitors and load balancers."""

from importlib.metadata import version

from django.http import HttpRequest, JsonResponse
from django.views.decorators.cache import never_cache

from dashboard.scheduling.health import service_problem
from perfci.wire.base import WIRE_VERSION

# For `perfci doctor` on a worker's host.
_VERSIONS = {"version": version("perfci"), "wire_version": WIRE_VERSION}


@never_cache
def healthz(request: HttpRequest) -> JsonResponse:
    problem = service_problem()
    return JsonResponse(
        {"ok": not problem, "problem": problem, **_VERSIONS}, status=503 if problem else 200
    )
