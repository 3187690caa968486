from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("dashboard", "0004_record_earlier_imports")]

    # The table keeps its name, which backups hold.
    operations = [
        migrations.AlterModelTable("Pulse", "dashboard_pulse"),
        migrations.RenameModel("Pulse", "Heartbeat"),
    ]
