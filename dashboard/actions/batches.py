"""Change or delete many rows in short transactions, between which others can write."""

from collections.abc import Iterator
from typing import Any

from django.db.models import QuerySet

from dashboard.models import Project
from dashboard.scheduling.write_turns import taking_turns


def batches_of(rows: QuerySet[Any], size: int) -> Iterator[QuerySet[Any]]:
    """The caller must take each batch out of `rows`. They are looked for outside any lock."""

    def next_ids() -> list[int]:
        return list(rows.order_by().values_list("pk", flat=True)[:size])

    for ids in taking_turns(iter(next_ids, [])):
        yield rows.model.objects.filter(pk__in=ids)


def delete_in_batches(project: Project, rows: QuerySet[Any], size: int = 500) -> None:
    for batch in batches_of(rows, size):
        with project.locked():
            batch.only("pk").delete()
