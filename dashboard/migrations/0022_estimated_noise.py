from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("dashboard", "0021_mask_stored_text")]

    operations = [
        migrations.AddField("series", "estimated_noise_pct", models.FloatField(null=True)),
        migrations.RunSQL(
            "UPDATE dashboard_series SET estimated_noise_pct = noise_pct", migrations.RunSQL.noop
        ),
    ]
