"""GitHub's webhook, and the page that lists its deliveries. The scheduler does the work."""

import hashlib
import hmac
import re
from binascii import a2b_qp

from django.conf import settings
from django.db.models import Prefetch
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST, require_safe
from pydantic import ValidationError

from dashboard.github.deliveries import store_promptly, store_unreadable
from dashboard.github.payloads import EVENTS, Event
from dashboard.models import Delivery, GitHubPoll, Run
from dashboard.summaries.connections import webhook_url
from dashboard.views.guards import for_operators
from dashboard.views.paging import Paged
from dashboard.views.refusals import asked

# GitHub sends nothing larger.
MAX_BODY_BYTES = 25 * 2**20
_CHUNK_BYTES = 2**20
_PAYLOAD_FIELD = re.compile(rb"(?:^|&)payload=([^&]*)")


@csrf_exempt
@require_POST
def receive(request: HttpRequest) -> HttpResponse:
    body = _body_of(request)
    if not settings.GITHUB_WEBHOOK_SECRET:
        return _answer(403, "webhooks are refused until PERFCI_GITHUB_WEBHOOK_SECRET is set.")
    if body is None:
        return _answer(413, f"the body is larger than {MAX_BODY_BYTES // 2**20} MiB.")
    if not _is_signed(body, request.headers.get("X-Hub-Signature-256", "")):
        return _answer(
            401,
            "X-Hub-Signature-256 is missing or wrong. "
            "Give the webhook the secret that is in PERFCI_GITHUB_WEBHOOK_SECRET.",
        )
    name = request.headers.get("X-GitHub-Event", "")
    guid = request.headers.get("X-GitHub-Delivery") or hashlib.sha256(body).hexdigest()
    if not re.fullmatch(r"\w{1,100}", name) or not re.fullmatch(r"[ -~]{1,100}", guid):
        return _answer(400, "X-GitHub-Event or X-GitHub-Delivery is missing or malformed.")
    try:
        event = EVENTS.get(name, Event).model_validate_json(_json_in(body))
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the body"
        return _answer(400, store_unreadable(name, guid, f"{where}: {first['msg']}").note)
    if not (stored := store_promptly(name, event, guid)):
        return _answer(202, "stored")
    delivery, is_new = stored
    return _answer(202 if is_new else 200, delivery.note or "stored")


def _body_of(request: HttpRequest) -> bytes | None:
    """Return the body, or None if too large. Django takes less than GitHub, and no chunks."""
    length = request.META.get("CONTENT_LENGTH")
    is_chunked = not length and request.META.get("wsgi.input_terminated")
    stream = request.META["wsgi.input"] if is_chunked else request
    if int(length or 0) > 4 * MAX_BODY_BYTES:
        return None
    chunks, size = [], 0
    # A sender that is cut off sees a reset instead of the answer, so some excess is read.
    while size <= 4 * MAX_BODY_BYTES and (chunk := stream.read(_CHUNK_BYTES)):
        size += len(chunk)
        if size <= MAX_BODY_BYTES:
            chunks.append(chunk)
    return b"".join(chunks) if size <= MAX_BODY_BYTES else None


def _is_signed(body: bytes, signature: str) -> bool:
    digest = hmac.new(settings.GITHUB_WEBHOOK_SECRET.encode(), body, "sha256").hexdigest()
    return hmac.compare_digest(f"sha256={digest}".encode(), signature.encode())


def _json_in(body: bytes) -> bytes:
    field = not body.lstrip().startswith(b"{") and _PAYLOAD_FIELD.search(body)
    if not field:
        return body
    # Quoted-printable is the same code with "=" for "%", and its decoder is in C: urllib's would
    # take longer than all the rest of a large push.
    return a2b_qp(field[1].replace(b"=", b"%3D").replace(b"+", b" ").replace(b"%", b"="))


def _answer(status: int, detail: str) -> HttpResponse:
    return JsonResponse({"detail": detail}, status=status)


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
