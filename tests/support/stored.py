"""A project in the test database, over a real git repository."""

from dashboard.models import Project
from perfci.suite.reader import parse_suite

SUITE = """
[project]
name = "{name}"
repo = "{repo}"
{project}

[targets.toy]
kind = "command"
command = "{{python}} server.py {{port}}"

[targets.plain]
kind = "command"
command = "{{python}} server.py {{port}} reference.json"

[scenarios.chat]
subject = "toy"
{scenario}
"""


def suite_text(repository, name="toy", project="", scenario=""):
    """`project` and `scenario` are further lines of those tables."""
    return SUITE.format(name=name, repo=repository.path, project=project, scenario=scenario)


def stored_project(repository, **suite):
    text = suite_text(repository, **suite)
    parsed = parse_suite(text, "perfci.toml", None)
    project = Project.objects.create(
        name=parsed.project.name, suite_text=text, suite_json=parsed.model_dump(mode="json")
    )
    project.mirror.fetch()
    return project
