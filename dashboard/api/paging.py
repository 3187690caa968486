"""`limit` and `offset`, as every list takes them."""

from typing import Any, TypeVar

from django.db.models import Model, QuerySet
from ninja import Field, Schema
from ninja.pagination import LimitOffsetPagination, paginate

MAX_LIMIT = 1000

Row = TypeVar("Row", bound=Model)


class _Pagination(LimitOffsetPagination):
    class Input(Schema):
        # Unlike django-ninja's own, it allows 0, which asks for the count alone.
        limit: int = Field(100, ge=0, description=f"At most {MAX_LIMIT} are returned.")
        offset: int = Field(0, ge=0, lt=2**31)


def paged(view: Any) -> Any:
    """Page a route with `response=list[...]` that returns a query set."""
    return paginate(_Pagination, max_limit=MAX_LIMIT)(view)


class Paging(_Pagination.Input):
    """These are the parameters of a route that describes a whole page of rows in one query."""

    def page_of(self, rows: QuerySet[Row]) -> dict[str, Any]:
        pagination = _Pagination(max_limit=MAX_LIMIT)
        page: dict[str, Any] = pagination.paginate_queryset(rows, self, request=None)  # type: ignore[arg-type]
        return page | {"items": list(page["items"])}
