"""/api/v1. A route needs a token that may read, unless it names another `auth`."""

from codecs import BOM_UTF8
from functools import partial
from typing import Any

from django.core.exceptions import BadRequest, SuspiciousOperation
from django.http import HttpRequest, HttpResponse
from django.http.multipartparser import MultiPartParserError
from ninja import NinjaAPI
from ninja.parser import Parser
from pydantic_core import from_json

from dashboard.actions.projects import NoSuchProject
from dashboard.api.auth import may_read
from dashboard.views.api_docs import Reference
from perfci.errors import BadInput, Conflict


class StrictParser(Parser):
    """Refuses NaN, deep nesting and lone surrogates, which `json` takes and nothing can store."""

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
api.add_router("", "dashboard.api.projects.router")
api.add_router("", "dashboard.api.project_settings.router")
api.add_router("", "dashboard.api.results.router")
api.add_router("", "dashboard.api.triage.router")
api.add_router("", "dashboard.api.pulls.router")
api.add_router("", "dashboard.api.outbox.router")
api.add_router("", "dashboard.api.fleet.router")
api.add_router("", "dashboard.api.imports.router")
api.add_router("", "dashboard.api.accounts.router")
api.add_router("", "dashboard.api.work.router")


def _refuse(request: HttpRequest, error: object, status: int) -> HttpResponse:
    return api.create_response(request, {"detail": str(error)}, status=status)


for _fault in (BadInput, BadRequest, MultiPartParserError, SuspiciousOperation):
    api.add_exception_handler(_fault, partial(_refuse, status=400))
api.add_exception_handler(NoSuchProject, partial(_refuse, status=404))
api.add_exception_handler(Conflict, partial(_refuse, status=409))
