import json

import pytest
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder

from dashboard.models import Run
from dashboard.storage import rows
from dashboard.storage.backup import back_up
from dashboard.storage.mirrors import unbundle_all
from perfci.errors import BadInput
from perfci.system.git import Mirror, git
from tests.support.archives import unpacked


@pytest.fixture
def filled(restored, snapshot):
    restored(snapshot)


def test_a_backup_is_private_and_leaves_out_drafts(filled, perfci_home, snapshot, tmp_path):
    (perfci_home / "trials/0000/4/1-0-head/.upload").mkdir()
    (perfci_home / "deliveries/1-a.draft").write_text("half")

    back_up(tmp_path / "backup")

    assert (tmp_path / "backup").stat().st_mode & 0o777 == 0o600
    own = {name for name in unpacked(tmp_path / "backup") if not name.startswith("rows/")}
    assert own == {name for name in snapshot if not name.startswith("rows/")}


def test_a_large_table_comes_back_from_its_parts(filled, tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "PART_BYTES", 4000)
    monkeypatch.setattr(rows, "_ROWS_PER_QUERY", 3)

    back_up(tmp_path / "backup")

    files = unpacked(tmp_path / "backup")
    parts = [data.splitlines()[1:] for name, data in files.items() if "dashboard_run." in name]
    assert len(parts) > 2
    ids = [json.loads(line)[0] for part in parts for line in part]
    assert ids == [run.pk for run in Run.objects.order_by("pk")]


def test_it_replaces_only_an_earlier_backup_and_only_once_whole(filled, tmp_path, monkeypatch):
    folder = tmp_path / "backups"
    folder.mkdir()
    (folder / "notes").write_text("mine")
    for path, message in [("notes", "not a perfci backup"), ("no/folder", "cannot be written")]:
        with pytest.raises(BadInput, match=message):
            back_up(folder / path)
    back_up(folder / "backup")
    back_up(folder / "backup")
    before = {path.name: path.read_bytes() for path in folder.iterdir()}

    def interrupt(model):
        raise KeyboardInterrupt

    monkeypatch.setattr(rows, "parts_of", interrupt)
    with pytest.raises(KeyboardInterrupt):
        back_up(folder / "backup")

    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before
    assert before["notes"] == b"mine"


def test_a_database_that_a_newer_release_migrated_is_refused(db, tmp_path):
    MigrationRecorder(connection).record_applied("dashboard", "9999_later")
    with pytest.raises(BadInput, match="newer perfci"):
        back_up(tmp_path / "backup")


def test_a_home_that_was_never_used_is_not_taken_for_the_service(perfci, tmp_path):
    done = perfci("backup", tmp_path / "backup")
    assert (done.returncode, "nothing to back up" in done.stderr) == (2, True)
    assert not (tmp_path / "backup").exists()


def test_the_mirror_of_a_shallow_clone_comes_back(transactional_db, repository, tmp_path):
    shas = [repository.commit() for _ in range(3)]
    git("clone", "-q", "--depth=2", f"file://{repository.path}", "shallow", cwd=tmp_path)
    mirror = Mirror(str(tmp_path / "shallow"))
    mirror.fetch()
    mirror.resolve("main~1")

    back_up(tmp_path / "backup")

    (tmp_path / "mirrors").mkdir()
    for name, data in unpacked(tmp_path / "backup").items():
        if name.startswith("mirrors/"):
            (tmp_path / name).write_bytes(data)
    unbundle_all(tmp_path / "mirrors")
    again = tmp_path / "mirrors" / mirror.path.name
    assert git("rev-list", "--reverse", "--all", cwd=again).split() == shas[1:]
    assert git("show-ref", cwd=again) == git("show-ref", cwd=mirror.path)
