import gc
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.repositories import Repository

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Every end-to-end test is slow. This runs first, so that `-m` sees the mark."""
    end_to_end = Path(__file__).parent / "e2e"
    for item in items:
        if item.path.is_relative_to(end_to_end):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """Otherwise the collector walks all the collected tests again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def perfci_home(tmp_path, monkeypatch):
    home = tmp_path / "home"
    monkeypatch.setenv("PERFCI_HOME", str(home))
    monkeypatch.delenv("UV_CACHE_DIR", raising=False)
    # The tests also run on a kernel that is too old for the firewall.
    monkeypatch.setenv("PERFCI_PORTS", "auto")
    return home


@pytest.fixture(scope="session")
def shared():
    """The folder of real outside data beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the data in ../shared, which is not part of the repository")
    return folder


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "repo")


@pytest.fixture
def toy_repository(repository):
    """Holds server.py (see tests/support/toy_server.py), which the first commit will include."""
    server = Path(__file__).parent / "support" / "toy_server.py"
    (repository.path / "server.py").write_text(server.read_text())
    return repository


@pytest.fixture
def perfci():
    """Run the installed command, as a user would."""

    def run(*args, timeout_s=300, **options):
        argv = [Path(sys.executable).with_name("perfci"), *map(str, args)]
        return subprocess.run(argv, capture_output=True, text=True, timeout=timeout_s, **options)

    return run
