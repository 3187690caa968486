"""Write and load tables in a form that suits any database.

A table is split into parts of JSON lines. The first line names the columns, and the rest are rows.
"""

import json
from collections.abc import Iterator
from datetime import date
from typing import Any

from django.core.exceptions import ValidationError
from django.db import DataError, IntegrityError, connection, connections
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder
from django.db.models import Model

from dashboard.bootstrap import needs_migrating
from dashboard.models.fields import storable
from dashboard.storage.archive import Unreadable, damaged

PART_BYTES = 2**20
# A part ends with a whole row, and escapes can make the largest upload several times longer.
MAX_PART_BYTES = 128 * 2**20

_ROWS_PER_QUERY = 250

APP = "dashboard"
# Heartbeats say which processes are alive, which is never true of a copy. Before migration 0009
# their table has the second name.
_TRANSIENT = {"dashboard_heartbeat", "dashboard_pulse"}


def parts_of(model: type[Model]) -> Iterator[bytes]:
    encode = json.JSONEncoder(separators=(",", ":"), default=_iso).encode
    heading = encode([field.column for field in model._meta.concrete_fields])
    lines, size_bytes = [heading], 0
    for row in _rows(model):
        lines.append(encode(row))
        size_bytes += len(lines[-1])
        if size_bytes >= PART_BYTES:
            yield "\n".join([*lines, ""]).encode()
            lines, size_bytes = [heading], 0
    if size_bytes:
        yield "\n".join([*lines, ""]).encode()


def load_part(model: type[Model], part: bytes) -> None:
    table, database = model._meta.db_table, connections["default"]
    by_column = {field.column: field for field in model._meta.concrete_fields}
    # SQLite takes characters that PostgreSQL refuses.
    needs_cleaning = database.vendor != "sqlite" and (b"\\u0000" in part or b"\\ud" in part)
    try:
        columns, *rows = (json.loads(line) for line in part.splitlines())
        if sorted(columns) != sorted(by_column):
            raise damaged(f"{table} has other columns than its migration gave it")
        fields = [by_column[column] for column in columns]
        values = [
            [
                field.get_db_prep_save(value, database)
                for field, value in zip(
                    fields, storable(row) if needs_cleaning else row, strict=True
                )
            ]
            for row in rows
        ]
        quoted = database.ops.quote_name
        names, marks = ", ".join(map(quoted, columns)), ", ".join(["%s"] * len(columns))
        with database.cursor() as cursor:
            cursor.executemany(f"INSERT INTO {quoted(table)} ({names}) VALUES ({marks})", values)
    except (ValueError, TypeError, OverflowError, RecursionError, ValidationError) as error:
        raise damaged(f"a row of {table} cannot be read") from error
    except (DataError, IntegrityError) as error:
        reason = str(error).partition("\n")[0]
        raise Unreadable(
            f"the database refuses a row of {table} ({reason}). Correct it where the backup was "
            "made and back up again, or use an earlier backup."
        ) from error


def _rows(model: type[Model]) -> Iterator[tuple[Any, ...]]:
    """Read the table in short queries, which need no cursor on the server."""
    names = [field.attname for field in model._meta.concrete_fields]
    key = names.index(model._meta.pk.attname)
    rest = rows = model._base_manager.order_by("pk").values_list(*names)
    while batch := list(rest[:_ROWS_PER_QUERY]):
        yield from batch
        rest = rows.filter(pk__gt=batch[-1][key])


def _iso(value: object) -> str:
    # Django's own encoder drops microseconds, from which a mail's ID is made.
    if not isinstance(value, date):
        raise TypeError(f"a backup cannot hold a {type(value).__name__}")
    return value.isoformat()


def migration_reached() -> str | None:
    """Return None for a database that perfci has never used, and refuse a newer release's."""
    # This call raises if a newer release has migrated the database.
    needs_migrating()
    applied = MigrationRecorder(connection).applied_migrations()
    return max((name for app, name in applied if app == APP), default=None)


def is_known(migration: str) -> bool:
    return (APP, migration) in MigrationLoader(None).disk_migrations


def tables_at(migration: str) -> dict[str, type[Model]]:
    """Return perfci's tables by name. Other apps hold only sessions and sign-in attempts."""
    apps = MigrationLoader(None).project_state((APP, migration)).apps
    models = apps.get_app_config(APP).get_models(include_auto_created=True)
    return {each._meta.db_table: each for each in models if each._meta.db_table not in _TRANSIENT}
