"""`perfci backup` and `perfci restore`, between real databases and services."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.archives import MANIFEST, SNAPSHOTS, files_in, packed, unpacked
from tests.support.plans import TOY_SUITE, speeds
from tests.support.service import PERFCI, Service, _no_settings, postgres_server

ROOT = Path(__file__).parents[2]
# Once the first table is read, another connection adds a commit and its run, and empties the spool.
INTERLEAVED = """
import sys, threading
from pathlib import Path
from dashboard.bootstrap import start_django
start_django()
from dashboard.github.deliveries import store_spooled
from dashboard.models import Run
from dashboard.storage import backup, rows

def write():
    run = Run.objects.first()
    commit = run.project.commits.create(sha="f" * 40)
    run.pk, run.key, run.commit = None, None, commit
    run.save()
    store_spooled()
    print("written")

def parts_of(model, real=rows.parts_of, writer=threading.Thread(target=write)):
    yield from real(model)
    if writer.ident is None:
        writer.start()
        writer.join()

rows.parts_of = parts_of
backup.back_up(Path(sys.argv[1]))
"""
LATER_MIGRATION = """
from django.db import migrations
class Migration(migrations.Migration):
    dependencies = [("dashboard", "{after}")]
    operations = [migrations.RenameField("commit", "subject", "title")]
"""


@pytest.fixture
def postgres():
    with postgres_server() as url:
        yield {"PERFCI_DATABASE_URL": url}


def run(*argv, home, **env):
    env = {**_no_settings(), "PERFCI_HOME": str(home), **env}
    done = subprocess.run(list(map(str, argv)), env=env, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def content_of(path):
    """PostgreSQL reorders the keys of JSON, and git need not pack alike twice."""
    files = {name: data for name, data in unpacked(path).items() if name != MANIFEST}
    for name, data in files.items():
        if name.startswith("rows/"):
            files[name] = [json.loads(line) for line in data.splitlines()]
        elif name.endswith(".bundle"):
            files[name] = sorted(data.partition(b"\n\n")[0].splitlines())
    return files


def test_every_row_and_file_survives_postgres_and_back_while_others_write(tmp_path, postgres):
    first, second, third = (tmp_path / f"{number}.tar.gz" for number in range(3))
    run(sys.executable, "-m", "tests.support.every_row", home=tmp_path / "a")
    run(PERFCI, "backup", first, home=tmp_path / "a")

    run(PERFCI, "restore", first, home=tmp_path / "b", **postgres)
    assert "written" in run(
        sys.executable, "-c", INTERLEAVED, second, home=tmp_path / "b", **postgres
    )
    run(PERFCI, "restore", second, home=tmp_path / "c")
    assert "written" in run(sys.executable, "-c", INTERLEAVED, third, home=tmp_path / "c")

    assert content_of(first) == content_of(second) == content_of(third)


def test_postgres_is_left_empty_by_a_failure_and_takes_text_with_nul(tmp_path, postgres):
    files, commits = files_in(SNAPSHOTS[0]), "rows/dashboard_commit.0.jsonl"
    files[commits] = files[commits].replace(b"Change 3", rb"Change\u00003")
    (tmp_path / "whole").write_bytes(packed(files))
    (tmp_path / "cut").write_bytes(packed(files)[:-1])

    with pytest.raises(AssertionError, match="cut short"):
        run(PERFCI, "restore", tmp_path / "cut", home=tmp_path / "a", **postgres)
    run(PERFCI, "restore", tmp_path / "whole", home=tmp_path / "a", **postgres)
    with pytest.raises(AssertionError, match="already holds data"):
        run(PERFCI, "restore", tmp_path / "whole", home=tmp_path / "b", **postgres)

    with Service(tmp_path / "a", **postgres) as service:
        assert service.query("Commit.objects.get(position=3).subject") == "Change\ufffd3"


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_a_later_release_takes_a_backup_and_not_the_other_way(tmp_path, request, engine):
    newest = max(ROOT.glob("dashboard/migrations/[0-9]*.py")).stem
    package = shutil.copytree(ROOT / "dashboard", tmp_path / "later" / "dashboard")
    (package / "migrations/9999_later.py").write_text(LATER_MIGRATION.format(after=newest))
    later = ("env", f"PYTHONPATH={package.parent}", PERFCI)
    at = {"home": tmp_path / "a", **({} if engine == "sqlite" else request.getfixturevalue(engine))}
    (tmp_path / "old").write_bytes(packed(files_in(SNAPSHOTS[0])))
    # It creates its own tables, as any command does, and leaves them empty.
    with pytest.raises(AssertionError, match="unknown project"):
        run(*later, "export", "toy", **at)

    run(*later, "restore", tmp_path / "old", **at)
    run(*later, "backup", tmp_path / "new", **at)

    columns, *commits = content_of(tmp_path / "new")["rows/dashboard_commit.0.jsonl"]
    assert commits[3][columns.index("title")] == "Change 3"
    with pytest.raises(AssertionError, match="a newer perfci made this backup"):
        run(PERFCI, "restore", tmp_path / "new", home=tmp_path / "b")


def test_a_running_service_moves_to_postgres_and_goes_on(tmp_path, toy_repository, postgres):
    first = toy_repository.commit(files=speeds())
    suite, home, backup = tmp_path / "perfci.toml", tmp_path / "home", tmp_path / "backup.tar.gz"
    suite.write_text(
        TOY_SUITE.replace("rounds = 2", "rounds = 1").replace('reference = "plain"', "")
    )
    with Service(home) as before:
        before.perfci("project", "add", suite)
        before.up("--gpus", "none")
        (measured,) = before.settled_runs("toy")
        before.perfci("backup", backup)

    run(PERFCI, "restore", backup, home=home, **postgres)
    for path in home.glob("perfci.sqlite3*"):
        path.unlink()
    second = toy_repository.commit(files={"more.py": ""})

    with Service(home, **postgres) as after:
        after.http.headers["Authorization"] = f"Bearer {before.token}"
        after.up("--gpus", "none")
        after.perfci("track", "toy", second)
        runs = after.settled_runs("toy", at_least=2)
        assert [(run["commit"], run["state"]) for run in runs] == [
            (first, "done"),
            (second, "done"),
        ]
        (trial,) = after.http.get(f"/api/v1/runs/{measured['id']}").json()["trials"]
        assert trial["files"] == ["samples.npz", "server.log"]
