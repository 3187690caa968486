"""/api/v1. A route needs a token that may read, unless it names another `auth`."""

from codecs import BOM_UTF8
from typing import Any

from django.core.exceptions import BadRequest, SuspiciousOperation
from django.http import HttpRequest, HttpResponse
from django.http.multipartparser import MultiPartParserError
from ninja import NinjaAPI
from ninja.parser import Parser
from pydantic_core import from_json

from dashboard.api import work
from dashboard.api.allowance import within_allowance
from dashboard.api.auth import may_read
from dashboard.views.api_docs import Reference
from perfci.errors import BadInput


class StrictParser(Parser):
    """Unlike `json`, it refuses NaN, deep nesting and lone surrogates, which nothing can store."""

    def parse_body(self, request: HttpRequest) -> Any:
        return from_json(request.body.removeprefix(BOM_UTF8), allow_inf_nan=False)


api = NinjaAPI(
    title="perfci",
    version="1",
    urls_namespace="api",
    auth=may_read,
    docs=Reference(),
    parser=StrictParser(),
)
api.add_router("", "dashboard.api.project_status.router")
api.add_router("", "dashboard.api.project_settings.router")
api.add_router("", "dashboard.api.results.router")
api.add_router("", "dashboard.api.triage.router")
api.add_router("", "dashboard.api.pulls.router")
api.add_router("", "dashboard.api.outbox.router")
api.add_router("", "dashboard.api.fleet.router")
api.add_router("", "dashboard.api.imports.router")
api.add_router("", "dashboard.api.accounts.router")
work.router.add_decorator(within_allowance)
api.add_router("", work.router)


def _refuse(request: HttpRequest, error: Exception | type[Exception]) -> HttpResponse:
    return api.create_response(request, {"detail": str(error)}, status=400)


for _fault in (BadInput, BadRequest, MultiPartParserError, SuspiciousOperation):
    api.add_exception_handler(_fault, _refuse)
