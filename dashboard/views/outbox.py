"""/outbox/: what waits and why, what was sent, and what never will be."""

from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST, require_safe

from dashboard.actions import outbox as actions
from dashboard.models import Notice, Outbox
from dashboard.views.guards import UserRequest, for_maintainers, for_operators
from dashboard.views.paging import PAGE_SIZE, Paged
from dashboard.views.refusals import asked
from perfci.system.home import home_dir


@require_safe
@for_operators
def outbox(request: HttpRequest) -> HttpResponse:
    query = asked(Paged, request.GET)
    context = {
        "page": query.page_of(Outbox.in_state("waiting").defer("payload")),
        "query": query,
        "stuck": set(Outbox.stuck().values_list("pk", flat=True)),
        "dropped": Outbox.in_state("dropped").defer("payload").order_by("-sent_at")[:PAGE_SIZE],
        "sent": Outbox.in_state("sent").defer("payload").order_by("-sent_at")[:PAGE_SIZE],
        "mail_folder": None if settings.MAIL_SERVER else home_dir("mail"),
        "notices": Notice.unresolved().select_related("project").order_by("id"),
    }
    return render(request, "mail/outbox_page.html", context)


@require_POST
@for_maintainers
def retry(request: HttpRequest) -> HttpResponse:
    actions.retry_all()
    messages.info(request, "Trying everything again.")
    return redirect("/outbox/")


@require_POST
@for_maintainers
def discard(request: UserRequest, pk: int) -> HttpResponse:
    was_waiting = actions.discard(pk, request.user.username)
    messages.info(request, "Discarded." if was_waiting else "It had left the outbox already.")
    return redirect("/outbox/")


@require_POST
@for_maintainers
def resend(request: HttpRequest, pk: int) -> HttpResponse:
    if actions.send_again(pk):
        messages.info(request, "Trying it again.")
    return redirect("/outbox/")
