from codecs import BOM_UTF8
from typing import Any

from django.http import HttpRequest
from ninja.parser import Parser
from pydantic_core import from_json


class StrictParser(Parser):
    """Unlike `json`, it refuses NaN, deep nesting and lone surrogates, which nothing can store."""

    def parse_body(self, request: HttpRequest) -> Any:
        return from_json(request.body.removeprefix(BOM_UTF8), allow_inf_nan=False)
