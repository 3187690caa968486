"""`limit` and `offset`, as every list takes them."""

from collections.abc import Callable, Sequence
from typing import Any

from ninja import Field, Schema
from ninja.pagination import LimitOffsetPagination, paginate

MAX_LIMIT = 1000


class _Pagination(LimitOffsetPagination):
    class Input(Schema):
        # Unlike django-ninja's own, it allows 0, which asks for the count alone.
        limit: int = Field(100, ge=0, description=f"At most {MAX_LIMIT} are returned.")
        offset: int = Field(0, ge=0, lt=2**31)

    def __init__(self, describe: Callable[[list[Any]], Sequence[object]]) -> None:
        super().__init__(max_limit=MAX_LIMIT)
        self._describe = describe

    def paginate_queryset(self, *args: Any, **kwargs: Any) -> Any:
        page = super().paginate_queryset(*args, **kwargs)
        return page | {"items": self._describe(list(page["items"]))}


def paged_through(describe: Callable[[list[Any]], Sequence[object]]) -> Callable[..., Any]:
    """Page a route that returns a query set. `describe` turns a page's rows into its items."""
    return paginate(_Pagination, describe=describe)


paged = paged_through(list)
