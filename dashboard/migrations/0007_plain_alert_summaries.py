from typing import Any

from django.db import migrations
from django.db.models import Value
from django.db.models.functions import Replace


def drop_direction_marks(apps: Any, schema_editor: Any) -> None:
    """Release 0.1 wrote "6.7% slower (worse)", which reads the same without its mark."""
    alerts = apps.get_model("dashboard", "Alert").objects.using(schema_editor.connection.alias)
    for mark in (" (worse)", " (better)"):
        alerts.update(summary=Replace("summary", Value(mark), Value("")))


class Migration(migrations.Migration):
    dependencies = [("dashboard", "0006_waiting_resuming_and_alert_news")]

    operations = [migrations.RunPython(drop_direction_marks, migrations.RunPython.noop)]
