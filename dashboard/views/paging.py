"""Lists page by id, which costs the same however deep the page."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from django.db.models import Model, QuerySet
from ninja import Field, Schema

PAGE_SIZE = 50

Row = TypeVar("Row", bound=Model)


@dataclass(frozen=True)
class Page(Generic[Row]):
    rows: list[Row]
    # The `before` of the next page, if there is one.
    older: int | None


class Paged(Schema):
    before: int | None = Field(None, ge=1, lt=2**63)

    def page_of(self, rows: QuerySet[Row], by: str = "pk") -> Page[Row]:
        """Return this page's rows, in descending order of the column `by`."""
        earlier = rows.filter(**{f"{by}__lt": self.before}) if self.before else rows
        found = list(earlier.order_by(f"-{by}")[: PAGE_SIZE + 1])
        return Page(found[:PAGE_SIZE], getattr(found[-2], by) if len(found) > PAGE_SIZE else None)
