"""The API's reference, made from its OpenAPI schema. Swagger UI is 1.5 MB and fails axe."""

from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from ninja import NinjaAPI
from ninja.openapi.docs import DocsBase

Json = dict[str, Any]


@dataclass(frozen=True)
class Field:
    name: str
    # Each word of its type, and whether that word names one of the schema's types.
    kind: list[tuple[str, bool]]
    required: bool = False
    description: str = ""


class Reference(DocsBase):
    def render_page(self, request: HttpRequest, api: NinjaAPI, **kwargs: Any) -> HttpResponse:
        schema = api.get_openapi_schema()
        sections: dict[str, list[Json]] = {}
        for path, operations in schema["paths"].items():
            for method, operation in operations.items():
                tag = operation.get("tags", ["other"])[0]
                sections.setdefault(tag, []).append(_route(method, path, operation))
        types = [
            {"name": name, "fields": _fields(each), "choices": each.get("enum", ())}
            for name, each in sorted(schema["components"]["schemas"].items())
        ]
        return render(request, "api.html", {"sections": sections, "types": types})


def _route(method: str, path: str, operation: Json) -> Json:
    fields = [
        Field(each["name"], _kind(each["schema"]), each["required"], each.get("description", ""))
        for each in operation["parameters"]
        if each["in"] == "query"
    ]
    bodies = {"request body": operation.get("requestBody", {}), **operation["responses"]}
    for name, body in bodies.items():
        label = f"answer {name}" if isinstance(name, int) else name
        for content in body.get("content", {}).values():
            fields.append(Field(label, _kind(content["schema"])))
    return {**operation, "method": method.upper(), "path": path, "fields": fields}


def _fields(schema: Json) -> list[Field]:
    return [
        Field(name, _kind(each), name in schema.get("required", ()), each.get("description", ""))
        for name, each in schema.get("properties", {}).items()
    ]


def _kind(schema: Json) -> list[tuple[str, bool]]:
    if "$ref" in schema:
        return [(schema["$ref"].rpartition("/")[2], True)]
    if options := schema.get("anyOf") or schema.get("allOf"):
        return [word for each in options for word in [("or", False), *_kind(each)]][1:]
    if "items" in schema:
        return [("list of", False), *_kind(schema["items"])]
    if isinstance(schema.get("additionalProperties"), dict):
        return [("map to", False), *_kind(schema["additionalProperties"])]
    choices = [schema["const"]] if "const" in schema else schema.get("enum", ())
    return [(", ".join(f'"{each}"' for each in choices) or schema.get("type", "any"), False)]
