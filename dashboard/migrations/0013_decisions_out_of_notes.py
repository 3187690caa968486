"""Earlier releases kept these two facts only in the wording of a note."""

from typing import Any

from django.db import migrations

DECISIONS = ("accepted", "acknowledged", "reopened", "marked a false alarm")


def read_notes(apps: Any, schema_editor: Any) -> None:
    alias = schema_editor.connection.alias
    investigations = apps.get_model("dashboard", "Investigation").objects.using(alias)
    removed = investigations.filter(note="Its scenario was removed from the suite.")
    removed.filter(state="cancelled").update(is_shelved=True)
    alerts = apps.get_model("dashboard", "Alert").objects.using(alias)
    for breach in alerts.filter(kind="budget", state="accepted"):
        last = breach.history.filter(event__in=DECISIONS).order_by("pk").last()
        if last and last.user_id is None and last.note.endswith("which caused it, was accepted."):
            alerts.filter(pk=breach.pk).update(is_accepted_with_cause=True)


class Migration(migrations.Migration):
    dependencies = [("dashboard", "0012_decisions_that_follow")]

    operations = [migrations.RunPython(read_notes, migrations.RunPython.noop)]
