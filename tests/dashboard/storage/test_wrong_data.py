"""A wrong PERFCI_HOME or PERFCI_DATABASE_URL, or a full disk, costs no data."""

import shutil
import subprocess
from datetime import timedelta

import pytest
from django.db.models import F

from benchmarks.drill.disks import unshare_argv
from dashboard.bootstrap import refuse_stale_database
from dashboard.models import Project, Run, Token, User
from dashboard.storage.backup import back_up
from perfci.errors import BadInput
from tests.support.archives import packed, unpacked
from tests.support.deployment import bare_environment
from tests.support.service import PERFCI
from tests.support.stored import suite_text


def become_another_service(home):
    for model, column in [(Project, "created_at"), (Token, "created_at"), (User, "date_joined")]:
        model.objects.update(**{column: F(column) + timedelta(microseconds=1)})


def lose_the_home(home):
    shutil.rmtree(home)


@pytest.mark.parametrize("mistake", [become_another_service, lose_the_home])
def test_a_backup_replaces_only_its_own_services(
    restored, snapshot, perfci_home, tmp_path, mistake
):
    restored(snapshot)
    # An earlier release's backup, from before the restore, is still this service's.
    (path := tmp_path / "backup").write_bytes(packed(snapshot))
    back_up(path)
    good = path.read_bytes()

    mistake(perfci_home)

    with pytest.raises(BadInput, match="backup of another service"):
        back_up(path)
    assert path.read_bytes() == good


def test_a_database_that_is_behind_the_homes_files_is_refused(restored, snapshot, perfci_home):
    restored(snapshot)
    refuse_stale_database()
    # Earlier tests in this database have used up ids too.
    later = 10**9
    Run(pk=later).folder.mkdir(parents=True)
    with pytest.raises(BadInput, match=f"files of run {later}(.|\n)*perfci restore"):
        refuse_stale_database()


@pytest.fixture
def used_home(perfci, perfci_home, repository, tmp_path):
    repository.commit()
    (tmp_path / "perfci.toml").write_text(suite_text(repository))
    assert perfci("project", "add", tmp_path).returncode == 0
    return perfci_home


@pytest.mark.slow
def test_an_empty_database_is_refused_until_its_steps_are_followed(perfci, used_home, tmp_path):
    new = tmp_path / "new.sqlite3"
    moved = bare_environment(PERFCI_HOME=used_home, PERFCI_DATABASE_URL=f"sqlite:///{new}")
    refused = perfci("project", "list", env=moved)
    assert (refused.returncode, "perfci backup move.tar.gz" in refused.stderr) == (2, True)

    assert perfci("backup", tmp_path / "move.tar.gz").returncode == 0
    assert perfci("restore", tmp_path / "move.tar.gz", env=moved).returncode == 0

    assert "toy" in perfci("project", "list", env=moved).stdout
    assert new.stat().st_mode & 0o077 == 0


@pytest.mark.slow
@pytest.mark.skipif(not unshare_argv(), reason="needs a mount namespace")
def test_a_backup_needs_no_room_in_the_home(used_home, tmp_path):
    script = """
        mount -t tmpfs -o size=8m full "$PERFCI_HOME" && cp -a "$1/." "$PERFCI_HOME" || exit 9
        cat /dev/zero > "$PERFCI_HOME/filler"
        "$2" backup "$3"
    """
    (full := tmp_path / "full").mkdir()
    argv = [*unshare_argv(), "sh", "-c", script, "sh", used_home, PERFCI, tmp_path / "backup"]
    done = subprocess.run(argv, env=bare_environment(PERFCI_HOME=full), capture_output=True)
    assert done.returncode == 0, done.stderr
    assert any(name.endswith(".bundle") for name in unpacked(tmp_path / "backup"))
