"""Make Django ready for a command."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import django
from django.core.management import call_command
from django.db import DatabaseError, connection
from django.db.migrations.executor import MigrationExecutor
from filelock import FileLock

from perfci.errors import BadInput, PerfciError
from perfci.system.broker import transport_settings
from perfci.system.home import SQLITE_NAME, home_dir, home_path, make_private, run_folders

# This is the key of a PostgreSQL advisory lock. Any number that nothing else uses would do.
_MIGRATION_LOCK = int.from_bytes(b"perfci")
_LAST_ID = {
    "sqlite": "SELECT max(seq) FROM sqlite_sequence WHERE name = %s",
    "postgresql": "SELECT pg_sequence_last_value(pg_get_serial_sequence(%s, 'id'))",
}


def start_django() -> None:
    """Create or migrate the database. Models can be imported only after this."""
    read_settings()
    with explaining_database_errors(), FileLock(home_dir() / "migrate.lock"):
        refuse_stale_database()
        _keep_sqlite_private()
        if needs_migrating():
            with _database_migration_lock():
                call_command("migrate", verbosity=0, skip_checks=True)


def read_settings() -> None:
    """Set Django up far enough to import models, and leave the database alone."""
    os.environ["DJANGO_SETTINGS_MODULE"] = "dashboard.settings"
    django.setup()
    # This refuses a bad PERFCI_BROKER_URL now, and not after the work is stored.
    transport_settings()


def needs_migrating() -> bool:
    executor = MigrationExecutor(connection)
    unknown = executor.loader.applied_migrations.keys() - executor.loader.disk_migrations.keys()
    if newer := sorted(name for app, name in unknown if app == "dashboard"):
        raise BadInput(
            f"the database {connection.settings_dict['NAME']} was last used by a newer perfci "
            f"(migration {newer[-1]}). Upgrade this one, or restore an older backup."
        )
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def refuse_stale_database() -> None:
    """Refuse a database that lacks the history that PERFCI_HOME belongs to.

    It would give out the same run ids again, and new trials would overwrite the old ones' files.
    """
    home, name = home_path(), connection.settings_dict["NAME"]
    newest_run, _ = next(run_folders(newest_first=True), (0, None))
    if newest_run and newest_run > _last_id("dashboard_run"):
        evidence = f"{home / 'trials'} holds the files of run {newest_run}"
    elif _has_projects(home / SQLITE_NAME, besides=name) and not _last_id("dashboard_project"):
        evidence = f"{home / SQLITE_NAME} holds projects"
    else:
        return
    raise BadInput(
        f"{evidence}, which the database {name} does not have. To go on with the earlier "
        "database, set PERFCI_DATABASE_URL as it was. To move its data to an empty one:\n"
        "  1. Stop the service.\n"
        "  2. With PERFCI_DATABASE_URL as it was, run `perfci backup move.tar.gz`.\n"
        "  3. With the new PERFCI_DATABASE_URL, run `perfci restore move.tar.gz`.\n"
        "To start afresh instead, set PERFCI_HOME to a new folder."
    )


def _last_id(table: str) -> int:
    """Return the last id that the table gave out, even if that row has been deleted since."""
    # Connecting would create the file.
    if connection.vendor == "sqlite" and not Path(connection.settings_dict["NAME"]).exists():
        return 0
    if table not in connection.introspection.table_names():
        return 0
    with connection.cursor() as cursor:
        cursor.execute(_LAST_ID[connection.vendor], [table])
        return int(cursor.fetchone()[0] or 0)


def _has_projects(sqlite_file: Path, besides: str) -> bool:
    if not sqlite_file.exists() or sqlite_file.resolve() == Path(besides).resolve():
        return False
    with suppress(sqlite3.Error), closing(sqlite3.connect(sqlite_file)) as database:
        return bool(database.execute("SELECT 1 FROM dashboard_project").fetchone())
    return False


def _keep_sqlite_private() -> None:
    """The file may lie outside PERFCI_HOME. SQLite gives new journals the file's own mode."""
    if connection.vendor == "sqlite":
        connection.ensure_connection()
        for suffix in ("", "-wal", "-shm"):
            make_private(Path(f"{connection.settings_dict['NAME']}{suffix}"))


@contextmanager
def explaining_database_errors() -> Iterator[None]:
    try:
        yield
    except DatabaseError as error:
        reason = str(error).strip().partition("\n")[0]
        raise PerfciError(
            f"cannot use the database {connection.settings_dict['NAME']}: {reason}. "
            "Check PERFCI_DATABASE_URL and PERFCI_HOME."
        ) from error


@contextmanager
def _database_migration_lock() -> Iterator[None]:
    """A file lock covers one PERFCI_HOME, and PostgreSQL may serve several."""
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_advisory_lock(%s)", [_MIGRATION_LOCK])
    try:
        yield
    finally:
        # Closing the connection releases the lock.
        connection.close()
