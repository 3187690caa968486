"""The page behind every mail's link. Only a POST acts, since mail scanners follow links."""

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods

from dashboard.models import Unsubscribed
from dashboard.notify.recipients import audience_of, has_unsubscribed, parse_unsubscribe_token


# The signed token is the proof, and a mail program's one click (RFC 8058) carries no other.
@csrf_exempt
@require_http_methods(["GET", "HEAD", "POST"])
def unsubscribe(request: HttpRequest, token: str) -> HttpResponse:
    named = parse_unsubscribe_token(token)
    if named is None:
        raise Http404
    project, address = named
    if request.method == "POST" and "undo" in request.POST:
        Unsubscribed.remove(project, address)
    elif request.method == "POST":
        Unsubscribed.add(project, address)
    context = {
        "name": project.name,
        "address": address,
        "is_unsubscribed": has_unsubscribed(project, address),
        "is_recipient": address.lower() in audience_of(project),
        "notifies_authors": project.options.notify_author,
    }
    return render(request, "mail/unsubscribe_page.html", context)
