"""Bad requests become 4xx pages that say what to do."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from django.contrib import messages
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse, QueryDict
from django.shortcuts import render
from django.urls import Resolver404
from django.utils.deprecation import MiddlewareMixin
from django.utils.http import url_has_allowed_host_and_scheme
from pydantic import BaseModel, ValidationError

from dashboard.views.guards import NotVisible, is_insider
from dashboard.views.limits import fault_of
from perfci.errors import BadInput, PerfciError

Asked = TypeVar("Asked", bound=BaseModel)

# These fields take long to type again, so a refused form shows them back.
_TYPED = {"note": "Your note", "issue_url": "Your link", "text": "Your suite"}


def asked(shape: type[Asked], given: QueryDict) -> Asked:
    """Read a query or a form. A field that was left empty counts as not given."""
    fields = {field.alias or key: field for key, field in shape.model_fields.items()}
    try:
        return shape.model_validate({key: given[key] for key in fields if given.get(key)})
    except ValidationError as error:
        fault = error.errors()[0]
        name = str(fault["loc"][0])
        label = fields[name].title or name.replace("_", " ").capitalize()
        raise BadInput(f"{label}: {fault['msg'].removeprefix('Value error, ')}.") from None


@contextmanager
def reported(request: HttpRequest) -> Iterator[None]:
    """Show a refusal on the next page, for a button that has no form to come back to."""
    try:
        yield
    except PerfciError as error:
        messages.error(request, f"Not done: {error}")


class Refusals(MiddlewareMixin):
    def process_request(self, request: HttpRequest) -> HttpResponse | None:
        if fault := fault_of(request):
            return _refusal(request, fault[0], "That request cannot be read", fault[1])
        return None

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if isinstance(error, BadInput):
            return _refusal(request, 400, "That request cannot be answered", str(error))
        return None


def not_found(request: HttpRequest, exception: Http404) -> HttpResponse:
    if isinstance(exception, NotVisible) and _is_a_form_after_sign_out(request):
        return _signed_out(request)
    if isinstance(exception, NotVisible) and not is_insider(request):
        return redirect_to_login(request.get_full_path())
    is_a_route = not isinstance(exception, Resolver404)
    return _refusal(request, 404, "Not found", str(exception) if is_a_route else "")


def forbidden(request: HttpRequest, exception: PermissionDenied) -> HttpResponse:
    if _is_a_form_after_sign_out(request):
        return _signed_out(request)
    return _refusal(request, 403, "Not allowed", str(exception))


def stale_form(request: HttpRequest, reason: str = "") -> HttpResponse:
    if _is_a_form_after_sign_out(request) and "csrfmiddlewaretoken" in request.POST:
        return _signed_out(request)
    remedy = "Go back, reload the page and send it again. Behind a proxy, set PERFCI_PUBLIC_URL."
    return _not_saved(request, "That form has expired", f"{reason} {remedy}")


def _is_a_form_after_sign_out(request: HttpRequest) -> bool:
    is_a_form = request.method == "POST" and not request.path.startswith(("/api/", "/sign-in/"))
    return is_a_form and not is_insider(request) and "Authorization" not in request.headers


def _signed_out(request: HttpRequest) -> HttpResponse:
    detail = "Nothing was saved. Sign in, and send it again."
    return _not_saved(request, "Your session has ended", detail, needs_sign_in=True)


def _not_saved(
    request: HttpRequest, heading: str, detail: str, *, needs_sign_in: bool = False
) -> HttpResponse:
    """Show what was typed, but do not offer to send it: it may have come from another site."""
    referrer = request.headers.get("Referer", "")
    is_ours = url_has_allowed_host_and_scheme(referrer, {request.get_host()})
    context = {
        "heading": heading,
        "detail": detail,
        "needs_sign_in": needs_sign_in,
        "back": referrer if is_ours else "/",
        "typed": {
            label: request.POST[name] for name, label in _TYPED.items() if request.POST.get(name)
        },
    }
    return render(request, "not_saved.html", context, status=403)


def _refusal(request: HttpRequest, status: int, heading: str, detail: str) -> HttpResponse:
    if request.path.startswith("/api/"):
        return JsonResponse({"detail": detail or heading}, status=status)
    return render(request, "refusal.html", {"heading": heading, "detail": detail}, status=status)
