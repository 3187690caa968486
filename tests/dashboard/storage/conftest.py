import pytest
from django.core.management import call_command

from dashboard.storage.restore import restore
from tests.support.archives import SNAPSHOTS, files_in, packed
from tests.support.every_row import fetching_from


@pytest.fixture(scope="session")
def snapshot():
    """The files of the newest."""
    return files_in(SNAPSHOTS[-1])


@pytest.fixture
def restored(transactional_db, tmp_path, monkeypatch):
    """Restores an archive's bytes, or files by name, into the test database."""
    for name, value in fetching_from(tmp_path / "an origin that is gone").items():
        monkeypatch.setenv(name, value)

    def from_archive(content):
        path = tmp_path / "given.tar.gz"
        path.write_bytes(content if isinstance(content, bytes) else packed(content))
        restore(path)
        call_command("migrate", verbosity=0, skip_checks=True)

    return from_archive
