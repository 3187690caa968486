"""Against each release's own code, taken from this repository's history."""

import json
import os
import subprocess
import sys
import tomllib
from contextlib import nullcontext
from pathlib import Path

import pytest

from tests.support.service import Service, postgres_server

# By version: its commit and its last migration.
RELEASES = {"0.1.0": ("1e6a9a6", "0001"), "0.2.0": ("31ba03a", "0008")}
DROPPED = {"wire_version", "plan_revision", "waits", "outage", "not_published", "timed_out"}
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
        if table.startswith("dashboard_") and table[10:] not in ("token", "pulse", "heartbeat"):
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


@pytest.fixture(scope="module", params=RELEASES)
def version(request):
    return request.param


@pytest.fixture(scope="module")
def release(version, tmp_path_factory):
    """A folder that, first on Python's path, stands in for the installed perfci."""
    commit, _ = RELEASES[version]
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs commit {commit}, which a shallow clone lacks")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    commands = project["entry-points"]["perfci.commands"].items()
    metadata = folder / f"perfci-{version}.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Name: perfci\nVersion: {version}\n")
    lines = ["[perfci.commands]", *(f"{name} = {path}" for name, path in commands)]
    (metadata / "entry_points.txt").write_text("\n".join(lines))
    return folder


def python_in(tree, env, *args):
    argv = [sys.executable, *args]
    env = {**env, "PYTHONPATH": str(tree)}
    done = subprocess.run(argv, cwd=tree, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def settled(stored):
    """Less what migrations drop or derive anew, which test_migrations.py holds to its values."""
    if isinstance(stored, str) and stored.startswith(('{"', "[{")):
        return settled(json.loads(stored))
    if isinstance(stored, list):
        return [settled(each) for each in stored]
    if not isinstance(stored, dict):
        return stored
    kept = {key: settled(value) for key, value in stored.items() if key not in DROPPED}
    if "typical" in kept:
        kept["typical"] = kept["typical"].get("head")
        kept["metrics"] = {name: change["outcome"] for name, change in kept["metrics"].items()}
    return kept


def as_far_as(new, old):
    """The new value, less the fields that the old one lacks."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_far_as(new[key], old[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [as_far_as(*pair) for pair in zip(new, old, strict=True)]
    return new


@pytest.mark.parametrize("database", [nullcontext, postgres_server], ids=["SQLite", "PostgreSQL"])
def test_its_data_opens_whole_and_can_be_migrated_back(release, version, perfci_home, database):
    with database() as url:
        env = {name: value for name, value in os.environ.items() if not name.startswith("DJANGO_")}
        env |= {"PERFCI_DATABASE_URL": url or "", "GIT_ALLOW_PROTOCOL": "file"}
        python_in(release, env, "-m", "tests.support.every_row")
        before = json.loads(python_in(release, env, "-c", READ_ALL))

        after = json.loads(python_in(ROOT, env, "-c", READ_ALL))

        for alert in before["tables"]["dashboard_alert"].values():
            alert["summary"] = alert["summary"].replace(" (worse)", "")
        assert len(before["tables"]["dashboard_point"]) > 50
        assert set(after["pages"].values()) == {200}
        assert as_far_as(settled(after), settled(before)) == settled(before)

        # The checks would refuse the fixture's example key.
        python_in(
            ROOT, env, "manage.py", "migrate", "--skip-checks", "dashboard", RELEASES[version][1]
        )
        again = json.loads(python_in(release, env, "-c", READ_ALL))
        assert as_far_as(settled(again), settled(before)) == settled(before)


def test_its_worker_is_refused_and_told_what_to_do(release, tmp_path):
    with Service(tmp_path / "service") as service:
        service.up("--no-worker")
        env = {**service.elsewhere(tmp_path / "worker"), "PYTHONPATH": str(release)}
        del env["PERFCI_SANDBOX"]
        argv = [
            sys.executable,
            "-c",
            "from perfci.cli import main; main()",
            "worker",
            "--gpus=none",
        ]
        done = subprocess.run(
            argv, cwd=release, env=env, capture_output=True, text=True, timeout=60
        )

    assert done.returncode != 0
    assert "Upgrade the worker to the service's release" in done.stderr
