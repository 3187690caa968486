"""Which migration a database has reached, and its tables as they were then."""

from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder
from django.db.models import Model

from dashboard.bootstrap import needs_migrating

APP = "dashboard"
# Heartbeats say which processes are alive, which is never true of a copy. Before migration 0009
# their table has the second name.
_TRANSIENT = {"dashboard_heartbeat", "dashboard_pulse"}


def migration_reached() -> str | None:
    """Return None for a database that perfci has never used, and refuse a newer release's."""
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
