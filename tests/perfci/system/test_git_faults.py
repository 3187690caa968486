"""Remotes that refuse or hang, damaged mirrors, and odd commits."""

import os
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from perfci.errors import BadInput, Cancelled
from perfci.system.git import Mirror, RemoteError, RemoteUnreachable
from tests.support.remotes import answering, hanging, refusing
from tests.support.repositories import Repository
from workers.failures import StageFailed, during, failed_result


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        yield server


def url_of(listener):
    return f"http://127.0.0.1:{listener.getsockname()[1]}/repo"


def wait_until_closed(connection):
    with connection:
        connection.settimeout(30)
        while connection.recv(4096):
            pass


@pytest.mark.parametrize("remote", [refusing, hanging, lambda: answering(503)])
def test_a_remote_that_is_away_is_an_outage_even_when_asked_for_one_commit(remote, monkeypatch):
    monkeypatch.setenv("PERFCI_REMOTE_TIMEOUT_S", "0.5")
    with remote() as url, pytest.raises(RemoteUnreachable) as stopped:
        Mirror(url.replace("//", "//me:secret@")).resolve("1" * 40)
    assert "secret" not in str(stopped.value)


def test_a_repository_that_is_not_there_is_not_waited_for():
    with answering(404) as url, pytest.raises(RemoteError, match="not found") as stopped:
        Mirror(f"{url}/repo").fetch()
    assert not isinstance(stopped.value, RemoteUnreachable)


@pytest.mark.parametrize("setting", ["soon", "0", "nan"])
def test_a_timeout_that_is_no_time_is_refused(setting, repository, monkeypatch):
    monkeypatch.setenv("PERFCI_REMOTE_TIMEOUT_S", setting)
    with pytest.raises(BadInput, match="PERFCI_REMOTE_TIMEOUT_S"):
        Mirror(str(repository.path)).fetch()


def test_a_hanging_fetch_holds_up_no_reader_and_ends_when_cancelled(
    repository, listener, monkeypatch
):
    sha, repo, cancelled = repository.commit(), f"file://{repository.path}", threading.Event()
    Mirror(repo).fetch()
    monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
    monkeypatch.setenv("GIT_CONFIG_KEY_0", f"url.{url_of(listener)}.insteadOf")
    monkeypatch.setenv("GIT_CONFIG_VALUE_0", repo)
    with ThreadPoolExecutor() as pool:
        fetches = [pool.submit(Mirror(repo, cancelled).fetch) for _ in range(2)]
        connection, _ = listener.accept()
        assert Mirror(repo).resolve("main") == sha
        assert not any(fetch.done() for fetch in fetches)
        cancelled.set()
        assert [type(fetch.exception(30)) for fetch in fetches] == [Cancelled, Cancelled]
    wait_until_closed(connection)


def test_git_does_not_outlive_a_process_that_is_killed(listener):
    code = f"from perfci.system.git import Mirror; Mirror({url_of(listener)!r}).fetch()"
    with subprocess.Popen([sys.executable, "-c", code]) as owner:
        connection, _ = listener.accept()
        owner.kill()
    wait_until_closed(connection)


def test_a_date_in_milliseconds_is_read_as_the_time_it_means(repository, tmp_path):
    text = repository.git("cat-file", "commit", repository.commit())
    seconds = repository.git("log", "--format=%ct")
    (tmp_path / "commit").write_text(text.replace(seconds, "1700000000123"))
    sha = repository.git("hash-object", "-w", "-t", "commit", "--literally", tmp_path / "commit")
    mirror = Mirror(str(repository.path))
    expected = datetime(2023, 11, 14, 22, 13, 20, tzinfo=UTC)
    assert mirror.commit(mirror.resolve(sha)).committed_at == expected


def emptied(mirror):
    shutil.rmtree(mirror)
    mirror.mkdir()


def packs_cut_short(mirror):
    for pack in mirror.glob("objects/pack/*.pack"):
        pack.chmod(0o644)
        pack.write_bytes(pack.read_bytes()[:40])


def all_files_cut_to_nothing(mirror):
    for path in mirror.rglob("*"):
        if path.is_file():
            path.chmod(0o644)
            path.write_bytes(b"")


@pytest.mark.parametrize("damage", [emptied, packs_cut_short, all_files_cut_to_nothing])
def test_a_damaged_mirror_is_made_again(repository, tmp_path, damage):
    sha = repository.commit(files={"a": "text"})
    mirror = Mirror(f"file://{repository.path}")
    mirror.fetch()
    damage(mirror.path)
    mirror.fetch()
    assert mirror.read_file("main", "a") == "text"

    damage(mirror.path)
    mirror.check_out(sha, tmp_path / "checkout")
    assert (tmp_path / "checkout" / "a").read_text() == "text"


@pytest.mark.parametrize("kept_in", ["git", "Git LFS", "a submodule"])
def test_a_file_that_git_cannot_write_whole_fails_the_worker_and_not_the_commit(
    repository, tmp_path, monkeypatch, kept_in
):
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    files = {"server.py": "pass\n" * 100_000}
    if kept_in == "Git LFS":
        if not shutil.which("git-lfs"):
            pytest.skip("needs git-lfs")
        repository.git("lfs", "install", "--local")
        repository.git("lfs", "track", "server.py")
    if kept_in == "a submodule":
        inner = Repository(tmp_path / "inner")
        inner.commit(files=files)
        repository.git("submodule", "add", str(inner.path))
        files = {}
    sha = repository.commit(files=files)
    mirror = Mirror(str(repository.path))
    mirror.fetch()
    mirror.check_out(sha, tmp_path / "with-room", submodules=True)
    # Only the large file is cut short, as on a disk that is full for a moment.
    (limited := tmp_path / "bin" / "git").parent.mkdir()
    limited.write_text(
        f"#!/bin/sh\ntrap '' XFSZ\nulimit -f 100\nexec {shutil.which('git')} \"$@\"\n"
    )
    limited.chmod(0o755)
    monkeypatch.setenv("PATH", str(limited.parent), prepend=os.pathsep)

    with pytest.raises(StageFailed, match=r"server\.py") as raised, during("checkout"):
        mirror.check_out(sha, tmp_path / "checkout", submodules=True)

    assert failed_result(raised.value.failure).failure.cause == "disk-full"


def test_a_failed_fetch_leaves_a_sound_mirror_as_it_is(repository):
    sha = repository.commit()
    mirror = Mirror(str(repository.path))
    mirror.fetch()
    shutil.rmtree(repository.path)
    with pytest.raises(RemoteError):
        mirror.fetch()
    assert mirror.has(sha)
