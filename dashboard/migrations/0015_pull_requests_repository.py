from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("dashboard", "0014_clusters_and_shared_launches"),
    ]

    operations = [
        migrations.RemoveConstraint(
            model_name="pullrequest",
            name="one_pull_per_number",
        ),
        migrations.AddField(
            model_name="githubpoll",
            name="repository",
            field=models.CharField(default="", max_length=200),
        ),
        migrations.AddField(
            model_name="pullrequest",
            name="repository",
            field=models.CharField(default="", max_length=200),
        ),
        migrations.AddConstraint(
            model_name="pullrequest",
            constraint=models.UniqueConstraint(
                fields=("project", "repository", "number"), name="one_pull_per_repository_number"
            ),
        ),
    ]
