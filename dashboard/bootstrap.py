"""Make Django ready for a command."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import django
from django.core.management import call_command
from django.db import DatabaseError, connection
from django.db.migrations.executor import MigrationExecutor
from filelock import FileLock

from perfci.errors import BadInput, PerfciError
from perfci.system.broker import transport_settings
from perfci.system.home import home_dir

# Any number will do that nothing else in the database locks.
_MIGRATION_LOCK = int.from_bytes(b"perfci")


def start_django() -> None:
    """Create or migrate the database. Models can be imported only after this."""
    read_settings()
    with explaining_database_errors(), FileLock(home_dir() / "migrate.lock"):
        if needs_migrating():
            with _alone_among_hosts():
                call_command("migrate", verbosity=0, skip_checks=True)


def read_settings() -> None:
    """Enough to import models. It leaves the database alone."""
    os.environ["DJANGO_SETTINGS_MODULE"] = "dashboard.settings"
    django.setup()
    # Refuses a bad PERFCI_BROKER_URL now, and not after the work is stored.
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
def _alone_among_hosts() -> Iterator[None]:
    """A file lock covers one PERFCI_HOME, and PostgreSQL may serve several."""
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_advisory_lock(%s)", [_MIGRATION_LOCK])
    try:
        yield
    finally:
        # Which lets go of the lock.
        connection.close()
