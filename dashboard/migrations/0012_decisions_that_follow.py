from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("dashboard", "0011_failure_causes")]

    operations = [
        migrations.AddField(
            model_name="alert",
            name="is_accepted_with_cause",
            field=models.BooleanField(default=False, db_default=False),
        ),
        migrations.AddField(
            model_name="investigation",
            name="is_shelved",
            field=models.BooleanField(default=False, db_default=False),
        ),
    ]
