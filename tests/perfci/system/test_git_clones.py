"""Clones as teams and CI jobs really have them: with Git LFS, in a monorepo, behind ssh."""

import os
import shutil

import pytest

from perfci.system.git import GitError, Mirror


@pytest.mark.parametrize(
    ("said", "remedy"),
    [
        ("Host key verification failed.", "known_hosts"),
        ("git@127.0.0.1: Permission denied (publickey).", "deploy key"),
    ],
)
def test_what_ssh_refuses_is_shown_with_its_remedy(monkeypatch, said, remedy):
    monkeypatch.setenv("GIT_SSH_COMMAND", f"echo '{said}' >&2; exit 255; :")

    with pytest.raises(GitError) as refused:
        Mirror("git@127.0.0.1:org/repo.git").fetch()

    assert said in str(refused.value)
    assert remedy in str(refused.value)


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
def test_lfs_files_are_fetched_for_trusted_commits_and_reused_by_others(
    repository, tmp_path, monkeypatch
):
    # As on a host where nobody has run `git lfs install`.
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    repository.git("lfs", "install", "--local")
    repository.git("lfs", "track", "*.bin")
    trusted = repository.commit(files={"weights.bin": "many weights"})
    forks = repository.commit(files={"other.bin": "a stranger's"})
    mirror = Mirror(str(repository.path))
    mirror.fetch()

    mirror.check_out(trusted, tmp_path / "trusted")
    mirror.check_out(forks, tmp_path / "fork", trusted=False)

    assert (tmp_path / "trusted/weights.bin").read_text() == "many weights"
    assert (tmp_path / "fork/weights.bin").read_text() == "many weights"
    assert (tmp_path / "fork/other.bin").read_text().startswith("version https://git-lfs")
    assert not mirror.repair(forks)


def test_a_folder_of_a_monorepo_stands_for_its_repository(repository, tmp_path):
    before = repository.commit(files={"README": ""})
    sha = repository.commit(files={"serving/llm/server.py": "old"})
    (repository.path / "serving/llm/server.py").write_text("new")
    mirror = Mirror(str(repository.path / "serving/llm"))
    mirror.fetch()

    assert mirror.resolve("main") == sha
    assert mirror.read_file(mirror.resolve("WORKTREE"), "serving/llm/server.py") == "new"
    with pytest.raises(GitError, match='has no folder serving/llm, which "repo" names'):
        mirror.check_out(before, tmp_path / "checkout")
