"""`limit` and `offset`, as every list takes them."""

from typing import TypeVar

from django.db.models import Model, QuerySet
from ninja import Field, Schema

MAX_LIMIT = 1000

Row = TypeVar("Row", bound=Model)


class Paging(Schema):
    limit: int = Field(100, ge=0, description=f"At most {MAX_LIMIT} are returned.")
    offset: int = Field(0, ge=0, lt=2**31)

    def page_of(self, rows: QuerySet[Row]) -> dict[str, object]:
        end = self.offset + min(self.limit, MAX_LIMIT)
        return {"items": list(rows[self.offset : end]), "count": rows.count()}
