from typing import Any

from django.db import migrations


def name_repositories(apps: Any, schema_editor: Any) -> None:
    """Until now, a pull request was taken to be of whichever repository its suite named."""

    def rows(model: str) -> Any:
        return apps.get_model("dashboard", model).objects.using(schema_editor.connection.alias)

    for project, repository in list(rows("Project").values_list("pk", "github")):
        for model in ("PullRequest", "GitHubPoll"):
            rows(model).filter(project=project).update(repository=repository)


class Migration(migrations.Migration):
    dependencies = [("dashboard", "0015_pull_requests_repository")]

    operations = [migrations.RunPython(name_repositories, migrations.RunPython.noop)]
