from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("dashboard", "0019_tools_that_runs_need"),
    ]

    operations = [
        migrations.AddField(
            model_name="import",
            name="state",
            field=models.CharField(
                choices=[
                    ("storing", "Storing"),
                    ("withdrawing", "Withdrawing"),
                    ("stored", "Stored"),
                ],
                default="stored",
                max_length=16,
            ),
        ),
        migrations.AddField(
            model_name="importedresult",
            name="blank",
            field=models.JSONField(default=list),
        ),
        migrations.AddField(
            model_name="importedresult",
            name="format",
            field=models.CharField(default="", max_length=200),
        ),
    ]
