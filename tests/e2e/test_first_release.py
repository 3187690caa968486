"""Against the first release's own code, taken from this repository's history."""

import json
import os
import subprocess
import sys
import tomllib
from contextlib import nullcontext
from pathlib import Path

import pytest

from perfci.system.processes import ProcessTree
from tests.support import slowdown
from tests.support.service import Service, postgres_server

FIRST_RELEASE = "1e6a9a6"
ROOT = Path(__file__).parents[2]

# Runs under either release, and prints every row and what the API answers.
READ_ALL = """
import json
from dashboard.bootstrap import start_django
start_django()
from django.db import connection
from django.test import Client
from dashboard.models import Alert, Run, Series, Token, User

tables = {}
with connection.cursor() as cursor:
    for table in connection.introspection.table_names():
        if table.startswith("dashboard_") and table not in ("dashboard_token", "dashboard_pulse"):
            cursor.execute(f"SELECT * FROM {table}")
            names = [column[0] for column in cursor.description]
            rows = [dict(zip(names, row)) for row in cursor.fetchall()]
            tables[table] = {str(row["id"]): row for row in rows}
api = Client(headers={"Authorization": f"Bearer {Token.issue('reader')}"})
paths = [f"projects/toy/{name}?limit=1000" for name in ("runs", "series", "investigations")]
paths += [f"series/{each.pk}/points" for each in Series.objects.all()]
answers = {path: api.get(f"/api/v1/{path}").json()["items"] for path in paths}
pages = ["/", "/projects/toy/", "/outbox/", "/deliveries/"]
pages += [each.get_absolute_url() for each in (*Run.objects.all(), *Alert.objects.all())]
statuses = {page: api.get(page).status_code for page in pages}
print(json.dumps({"tables": tables, "api": answers, "pages": statuses}, default=str))
"""


@pytest.fixture(scope="module")
def first_release(tmp_path_factory):
    """A folder that, first on Python's path, stands in for the installed perfci."""
    archive = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs commit {FIRST_RELEASE}, which a shallow clone lacks")
    folder = tmp_path_factory.mktemp("first-release")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    commands = project["entry-points"]["perfci.commands"].items()
    metadata = folder / "perfci-0.1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: perfci\nVersion: 0.1.0+first\n")
    lines = ["[perfci.commands]", *(f"{name} = {path}" for name, path in commands)]
    (metadata / "entry_points.txt").write_text("\n".join(lines))
    return folder


def python_in(tree, env, *args):
    argv = [sys.executable, *args]
    env = {**env, "PYTHONPATH": str(tree)}
    done = subprocess.run(argv, cwd=tree, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def as_far_as(new, old):
    """The new value, less the fields that the old one lacks."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_far_as(new[key], old[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [as_far_as(*pair) for pair in zip(new, old, strict=True)]
    return new


@pytest.mark.parametrize("database", [nullcontext, postgres_server], ids=["SQLite", "PostgreSQL"])
def test_its_data_opens_whole_and_can_be_migrated_back(first_release, perfci_home, database):
    with database() as url:
        env = {name: value for name, value in os.environ.items() if not name.startswith("DJANGO_")}
        env |= {"PERFCI_DATABASE_URL": url or "", "GIT_ALLOW_PROTOCOL": "file"}
        python_in(first_release, env, "-m", "tests.support.every_row")
        before = json.loads(python_in(first_release, env, "-c", READ_ALL))

        after = json.loads(python_in(ROOT, env, "-c", READ_ALL))

        for alert in before["tables"]["dashboard_alert"].values():
            alert["summary"] = alert["summary"].replace(" (worse)", "")
        assert len(before["tables"]["dashboard_point"]) > 50
        assert set(after["pages"].values()) == {200}
        assert as_far_as(after, before) == before

        # The checks would refuse the fixture's example key.
        python_in(ROOT, env, "manage.py", "migrate", "--skip-checks", "dashboard", "0001")
        again = json.loads(python_in(first_release, env, "-c", READ_ALL))
        assert again["tables"] == before["tables"]


def test_its_worker_takes_a_slow_commit_to_an_alert_for_the_new_service(
    first_release, toy_repository, tmp_path
):
    with Service(tmp_path / "service") as service:
        service.up("--no-worker")
        slowdown.start_project(service, toy_repository)
        culprit = toy_repository.commit("Audit", slowdown.slow_files(toy_repository))
        service.perfci("track", "toy", "..main")
        env = {**service.elsewhere(tmp_path / "worker"), "PYTHONPATH": str(first_release)}
        argv = [
            sys.executable,
            "-c",
            "from perfci.cli import main; main()",
            "worker",
            "--gpus=none",
        ]

        with ProcessTree(argv, cwd=first_release, env=env, log_path=tmp_path / "worker.log"):
            [alert] = service.eventually(lambda: service.items("projects/toy/alerts"))

        assert alert["culprit"] == culprit
        runs = service.items("projects/toy/runs")
        assert {(run["kind"], run["state"]) for run in runs} == {
            (kind, "done") for kind in ("track", "compare", "profile")
        }
        assert service.query("[each.version for each in Worker.objects.all()]") == ["0.1.0+first"]
