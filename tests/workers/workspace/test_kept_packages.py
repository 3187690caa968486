from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import pytest

from workers.workspace.cache import Store

FILES = {"proxy/server.py": "code", "proxy/ui/login.html": "page", "proxy/ui/app.js": "script"}


@pytest.fixture
def layer(tmp_path):
    """Its files are links into a cache, as uv makes them."""
    (tmp_path / "store").mkdir()
    builds = []

    def build(folder):
        builds.append(folder)
        for name, text in FILES.items():
            (cached := tmp_path / name.rpartition("/")[2]).write_text(text)
            (installed := folder / "lib/python3.11/site-packages" / name).parent.mkdir(
                parents=True, exist_ok=True
            )
            installed.hardlink_to(cached)

    with ExitStack() as held:

        def opened():
            store = Store(tmp_path / "store", held, keeps_packages=True)
            return store, store.entry("layer", build) / "lib/python3.11/site-packages", len(builds)

        yield opened


def start_a_server_like_litellms(packages):
    (packages / "proxy/ui/login").mkdir()
    (packages / "proxy/ui/login.html").rename(packages / "proxy/ui/login/index.html")
    (packages / "proxy/ui/app.js").write_text("other")
    (packages / "proxy/server.py").unlink()


def files_in(packages):
    files = (path for path in packages.rglob("*") if path.is_file())
    return {str(path.relative_to(packages)): path.read_text() for path in files}


def test_the_next_launch_finds_the_files_as_they_were_installed(layer, tmp_path):
    store, packages, _ = layer()
    for _ in range(2):
        start_a_server_like_litellms(packages)
        with store.packages_for_a_launch():
            assert files_in(packages) == FILES
    assert (tmp_path / "app.js").read_text() == "script"


def test_launches_share_the_files_only_while_none_has_changed_them(layer):
    store, packages, _ = layer()

    def files_that_a_twin_finds():
        with store.packages_for_a_launch():
            return files_in(packages)

    with ThreadPoolExecutor() as threads:
        with store.packages_for_a_launch():
            assert threads.submit(files_that_a_twin_finds).result(timeout=30) == FILES
            start_a_server_like_litellms(packages)
            twin = threads.submit(files_that_a_twin_finds)
            assert not wait([twin], timeout=0.2).done
            assert (packages / "proxy/ui/login/index.html").exists()
        assert twin.result(timeout=30) == FILES


def test_the_next_run_installs_nothing_again(layer):
    start_a_server_like_litellms(layer()[1])
    _, packages, builds = layer()
    assert (files_in(packages), builds) == (FILES, 1)


def test_a_link_that_a_server_leaves_is_not_followed(layer, tmp_path):
    store, packages, _ = layer()
    (packages / "proxy").rename(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/own.txt").touch()
    (packages / "proxy").symlink_to(tmp_path / "elsewhere")
    with store.packages_for_a_launch():
        assert files_in(packages) == FILES
    assert (tmp_path / "elsewhere/own.txt").exists()
