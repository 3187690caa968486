"""Fill an empty database and PERFCI_HOME from a backup: wholly, or not at all."""

import re
from collections.abc import Iterable
from pathlib import Path

from django.core.management.color import no_style
from django.db import IntegrityError, connection, transaction
from django.db.migrations.executor import MigrationExecutor
from django.db.models import Max
from filelock import FileLock

from dashboard.storage import archive, rows
from dashboard.storage.staging import Staging, in_the_way, staging
from perfci.errors import BadInput
from perfci.system.home import home_dir, run_folders

_PART_NAME = re.compile(r"rows/(\w+)\.\d+\.jsonl")


def restore(path: Path) -> archive.Manifest:
    """The database is left at the backup's migration, to be upgraded as any other is."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}. Check the path.") from error
    try:
        with file, FileLock(home_dir() / "migrate.lock"):
            manifest, members = archive.read_archive(file)
            if not rows.is_known(manifest.migration):
                raise archive.too_new(f"release {manifest.release}, {manifest.migration}")
            _refuse_unless_empty()
            with staging() as staged:
                _fill(members, manifest.migration, staged)
    except archive.Unreadable as error:
        raise BadInput(f"{path}: {error}") from error
    return manifest


def _refuse_unless_empty() -> None:
    if _holds_data():
        raise BadInput(
            f"the database {connection.settings_dict['NAME']} already holds data, so nothing was "
            "restored. Set PERFCI_HOME to a new folder, or PERFCI_DATABASE_URL to an empty "
            "database, and restore before the service first starts there."
        )


def _holds_data() -> bool:
    migration = rows.migration_reached()
    tables = rows.tables_at(migration) if migration else {}
    return any(model._base_manager.exists() for model in tables.values())


def _fill(members: Iterable[archive.Member], migration: str, staged: Staging) -> None:
    try:
        # SQLite changes tables inside a transaction only if its checks were off beforehand.
        with connection.constraint_checks_disabled(), transaction.atomic():
            MigrationExecutor(connection).migrate([(rows.APP, migration)])
            _unpack(members, migration, staged)
            staged.move_into_place()
    except BaseException:
        # Ctrl-C during a long commit arrives only once the rows are in.
        if not _holds_data():
            staged.undo()
        raise


def _unpack(members: Iterable[archive.Member], migration: str, staged: Staging) -> None:
    tables = rows.tables_at(migration)
    # In PostgreSQL this also defers again the checks that a migration made immediate.
    connection.check_constraints()
    for member in members:
        if (part := _PART_NAME.fullmatch(member.name)) and part[1] in tables:
            rows.load_part(tables[part[1]], member.read(rows.MAX_PART_BYTES))
        else:
            staged.add(member)
    try:
        connection.check_constraints()
    except IntegrityError as error:
        raise archive.damaged("a row refers to one that is missing") from error
    with connection.cursor() as cursor:
        for statement in connection.ops.sequence_reset_sql(no_style(), list(tables.values())):
            cursor.execute(statement)
    # New runs would be given these ids, and show these files as their own.
    last_run = tables["dashboard_run"]._base_manager.aggregate(last=Max("pk"))["last"] or 0
    if later := next((folder for run, folder in run_folders() if run > last_run), None):
        raise in_the_way(later)
