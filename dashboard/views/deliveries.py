"""/deliveries/: each event, and what it caused or why it was ignored."""

from django.conf import settings
from django.db.models import Prefetch
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from dashboard.models import Delivery, GitHubPoll, Run
from dashboard.summaries.connections import webhook_url
from dashboard.views.outbox import for_operators
from dashboard.views.paging import Paged
from dashboard.views.refusals import asked


class DeliveryQuery(Paged):
    state: Delivery.State | None = None


@require_safe
@for_operators
def deliveries(request: HttpRequest) -> HttpResponse:
    query = asked(DeliveryQuery, request.GET)
    runs = Prefetch("runs", Run.objects.only("id").order_by("id"))
    rows = Delivery.objects.defer("payload").prefetch_related(runs)
    context = {
        "page": query.page_of(rows.filter(state=query.state) if query.state else rows),
        "query": query,
        "states": Delivery.State.choices,
        "webhook_url": webhook_url(),
        "has_secret": bool(settings.GITHUB_WEBHOOK_SECRET),
        "has_account": settings.GITHUB is not None,
        "failing_polls": GitHubPoll.failing(),
    }
    return render(request, "github/deliveries.html", context)
