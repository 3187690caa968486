from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("dashboard", "0016_name_each_pulls_repository"),
    ]

    operations = [
        migrations.AddField(
            model_name="outbox",
            name="fault",
            field=models.CharField(
                choices=[("outage", "Outage"), ("refused", "Refused"), ("mailbox", "Mailbox")],
                default="",
                max_length=16,
            ),
        ),
        migrations.AddField(
            model_name="outbox",
            name="roles",
            field=models.JSONField(default=list),
        ),
        migrations.AddField(
            model_name="unsubscribed",
            name="former_subscribers",
            field=models.JSONField(default=list),
        ),
        migrations.AddField(
            model_name="user",
            name="disabled_at",
            field=models.DateTimeField(blank=True, null=True),
        ),
    ]
