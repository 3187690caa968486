from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("dashboard", "0008_import_settings_and_cleared_notices")]

    operations = [
        # The default lets the column come back when this is reversed.
        migrations.AlterField("run", "wire_version", models.PositiveSmallIntegerField(default=1)),
        migrations.RemoveField("run", "wire_version"),
        migrations.RemoveField("run", "plan_revision"),
        migrations.RemoveField("worker", "plan_revision"),
        migrations.AlterModelTable("heartbeat", None),
        migrations.RemoveField("run", "waits"),
        migrations.AddField("run", "retries", models.JSONField(default=dict)),
    ]
