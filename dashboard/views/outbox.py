"""/outbox/: what waits, why, and what was sent."""

from collections.abc import Callable
from functools import wraps

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST, require_safe

from dashboard.celery import nudge
from dashboard.models import Notice, Outbox, Token
from dashboard.views.access import readable_without_signing_in, token_of
from dashboard.views.guards import View, for_maintainers
from dashboard.views.paging import PAGE_SIZE, Paged
from dashboard.views.refusals import asked


def for_operators(view: Callable[[HttpRequest], HttpResponse]) -> View:
    """These pages show addresses and other repositories' names, so no visitor sees them."""

    @wraps(view)
    def guarded(request: HttpRequest) -> HttpResponseBase:
        token = token_of(request)
        if readable_without_signing_in(request) or (token and token.allows(Token.Scope.READ)):
            return view(request)
        return for_maintainers(view)(request)

    return guarded


@require_safe
@for_operators
def outbox(request: HttpRequest) -> HttpResponse:
    rows = Outbox.objects.select_related("project").defer("payload")
    query = asked(Paged, request.GET)
    context = {
        "page": query.page_of(rows.filter(sent_at=None)),
        "query": query,
        "stuck": set(Outbox.stuck().values_list("pk", flat=True)),
        "sent": rows.exclude(sent_at=None).order_by("-sent_at")[:PAGE_SIZE],
        "notices": Notice.standing().select_related("project").order_by("id"),
    }
    return render(request, "mail/outbox_page.html", context)


@require_POST
@for_maintainers
def retry(request: HttpRequest) -> HttpResponse:
    Outbox.objects.filter(sent_at=None).update(next_try_at=timezone.now())
    for channel in Outbox.Channel:
        nudge(f"send-{channel}")
    messages.info(request, "Trying everything again.")
    return redirect("/outbox/")


@require_POST
@for_maintainers
def discard(request: HttpRequest, pk: int) -> HttpResponse:
    if Outbox.objects.filter(pk=pk, sent_at=None).delete()[0]:
        messages.info(request, "Discarded.")
    return redirect("/outbox/")
