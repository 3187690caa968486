from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST, require_safe

from dashboard.models import Project, Run, Worker
from dashboard.summaries.fleet import queue, reasons_for_waiting, seats
from dashboard.summaries.usage import usage_by_project
from dashboard.views.guards import NotVisible, is_insider, require_maintainer
from dashboard.views.paging import PAGE_SIZE

FAILURES_SHOWN = 10


@require_safe
def fleet(request: HttpRequest) -> HttpResponse:
    if not is_insider(request):
        raise NotVisible
    waiting = list(queue()[:PAGE_SIZE])
    failed = Run.objects.filter(state=Run.State.FAILED, project__in=Project.objects.all())
    newest = list(failed.order_by("-id").values_list("pk", flat=True)[:FAILURES_SHOWN])
    failures = Run.objects.filter(pk__in=newest).prefetch_related("project", "commit")
    context = {
        "public_url": settings.PUBLIC_URL,
        "seats": seats(),
        "queue": list(zip(waiting, reasons_for_waiting(waiting), strict=True)),
        "queued": queue().count(),
        "failures": failures.order_by("-id"),
        "usage": usage_by_project(),
    }
    return render(request, "fleet.html", context)


@require_POST
def drain(request: HttpRequest, pk: int) -> HttpResponse:
    require_maintainer(request)
    get_object_or_404(Worker, pk=pk).drain()
    return redirect("/fleet/")


@require_POST
def resume(request: HttpRequest, pk: int) -> HttpResponse:
    require_maintainer(request)
    get_object_or_404(Worker, pk=pk).resume()
    return redirect("/fleet/")
