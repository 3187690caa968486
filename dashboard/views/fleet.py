from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from dashboard.actions.removal import forget_worker
from dashboard.models import Project, Run, Worker
from dashboard.summaries.fleet import queue, reasons_for_waiting, usage_by_project, worker_statuses
from dashboard.views.forms import confirmation
from dashboard.views.guards import NotVisible, for_maintainers, is_insider
from dashboard.views.paging import PAGE_SIZE
from dashboard.views.refusals import reported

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
        "statuses": worker_statuses(),
        "queue": list(zip(waiting, reasons_for_waiting(waiting), strict=True)),
        "queued": queue().count(),
        "failures": failures.order_by("-id"),
        "usage": usage_by_project(),
    }
    return render(request, "fleet.html", context)


@require_POST
@for_maintainers
def drain(request: HttpRequest, pk: int) -> HttpResponse:
    get_object_or_404(Worker, pk=pk).drain()
    return redirect("/fleet/")


@require_POST
@for_maintainers
def resume(request: HttpRequest, pk: int) -> HttpResponse:
    get_object_or_404(Worker, pk=pk).resume()
    return redirect("/fleet/")


@require_http_methods(["GET", "HEAD", "POST"])
@for_maintainers
def forget(request: HttpRequest, pk: int) -> HttpResponse:
    worker = get_object_or_404(Worker, pk=pk)
    if request.method == "POST":
        with reported(request):
            forget_worker(worker)
            messages.success(request, f"Forgot {worker.name}.")
        return redirect("/fleet/")
    consequences = [
        "It leaves this list, and nobody is told any more that it is gone. Its results stay, but "
        "its runs no longer name it.",
        f'If it runs again with the token "{worker.token.name}", it joins anew. Revoke that token '
        "to keep it out.",
    ]
    question = f"Forget {worker.name}?"
    return confirmation(request, question, consequences, "Forget the worker", "/fleet/")
