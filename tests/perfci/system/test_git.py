import random
import resource

import pytest

from perfci.errors import BadInput
from perfci.system.git import Mirror
from tests.support.repositories import Repository


def mirror_of(repository):
    mirror = Mirror(f"file://{repository.path}")
    mirror.fetch()
    return mirror


def test_history_follows_first_parents_and_keeps_messages_as_text(repository):
    root = repository.commit("root")
    repository.git("checkout", "-qb", "side")
    repository.commit("on the side", {"side": "1"})
    repository.git("checkout", "-q", "main")
    repository.commit("%H <b> $(x)\n\nbody")
    repository.git("merge", "-q", "--no-ff", "-m", "merge", "side")
    commits = mirror_of(repository).first_parents("main", after=root)
    assert [commit.subject for commit in commits] == ["%H <b> $(x)", "merge"]
    assert [commit.parent for commit in commits] == [root, commits[0].sha]


def test_a_lineage_holds_only_commits_that_descend_from_its_start(repository):
    root = repository.commit("root")
    repository.git("checkout", "-qb", "topic")
    early = repository.commit("before main moved", {"topic": "1"})
    repository.git("checkout", "-q", "main")
    good, later = (repository.commit(files={"main": text}) for text in "12")
    repository.git("checkout", "-q", "topic")
    repository.git("merge", "-q", "-m", "merge main", "main")
    merge, tip = repository.git("rev-parse", "HEAD"), repository.commit()
    mirror = mirror_of(repository)
    assert mirror.lineage(good, tip) == [good, later, merge, tip]
    assert mirror.lineage(root, tip) == [root, early, merge, tip]
    assert (
        mirror.lineage(tip, good) == mirror.lineage(good, early) == mirror.lineage(tip, tip) == []
    )


def test_a_revision_behind_head_is_never_taken_from_another_branch(repository):
    root = repository.commit()
    repository.git("checkout", "-qb", "master")
    repository.commit()
    repository.git("checkout", "-q", root)
    mirror = Mirror(str(repository.path))
    mirror.fetch()
    with pytest.raises(BadInput, match="unknown revision"):
        mirror.resolve("HEAD~")


@pytest.mark.parametrize(
    "setting", ["[log]\nshowSignature = true", "[safe]\nbareRepository = explicit"]
)
def test_a_users_git_settings_change_no_answer(repository, tmp_path, monkeypatch, setting):
    text = repository.git("cat-file", "commit", repository.commit("signed"))
    signature = "gpgsig -----BEGIN SSH SIGNATURE-----\n x\n -----END SSH SIGNATURE-----"
    (tmp_path / "commit").write_text(text.replace("\n\n", f"\n{signature}\n\n"))
    signed = repository.git("hash-object", "-w", "-t", "commit", tmp_path / "commit")
    repository.git("update-ref", "refs/heads/main", signed)
    (tmp_path / "gitconfig").write_text(setting)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    mirror = mirror_of(repository)
    assert mirror.commit(mirror.resolve("main")).sha == signed
    mirror.check_out(signed, tmp_path / "checkout")


def test_a_resolved_commit_survives_a_forced_push_and_its_patch_is_recognised(repository):
    repository.commit("root")
    original = repository.commit("slow", {"a": "1\n"})
    mirror = mirror_of(repository)
    mirror.resolve("main")
    repository.git("reset", "-q", "--hard", "HEAD~")
    repository.commit("other", {"b": "1\n"})
    rebased = repository.commit("slow", {"a": "1\n"})
    mirror.fetch()
    repository.git("--git-dir", str(mirror.path), "gc", "-q", "--prune=now")
    assert mirror.resolve("HEAD") == rebased
    assert mirror.patch_id(original) == mirror.patch_id(rebased) is not None


@pytest.mark.parametrize("rev", ["nope", "--upload-pack=x", "", "0" * 40, "main..main", "^main"])
def test_what_is_not_a_revision_is_bad_input(repository, rev):
    repository.commit()
    with pytest.raises(BadInput, match="revision"):
        mirror_of(repository).resolve(rev)


def test_a_missing_repository_is_bad_input(tmp_path):
    with pytest.raises(BadInput, match="cannot fetch the repository"):
        Mirror(str(tmp_path / "absent")).fetch()


def test_worktree_holds_uncommitted_work_and_leaves_the_clone_alone(repository):
    head = repository.commit(files={"edited": "old", ".gitignore": "ignored\n"})
    for name in ("edited", "new", "ignored"):
        (repository.path / name).write_text("new")
    status = repository.git("status", "--short")
    mirror = Mirror(str(repository.path))
    mirror.fetch()
    assert mirror.changed_paths(head, mirror.resolve("WORKTREE")) == ["edited", "new"]
    assert repository.git("status", "--short") == status


def test_worktree_ignores_just_what_the_users_own_git_does(repository, tmp_path):
    head = repository.commit(files={"gone": "", "file": "", ".gitignore": "*.so\n"})
    (tmp_path / "ignore").write_text(".env\n")
    repository.git("config", "core.excludesFile", str(tmp_path / "ignore"))
    repository.git("rm", "-q", "gone")
    (repository.path / "file").unlink()
    (repository.path / "file").mkdir()
    for name in (".env", "forced.so", "other.so", "file/inner"):
        (repository.path / name).write_text("new")
    repository.git("add", "-f", "forced.so")
    repository.git("init", "-q", "nested")
    mirror = Mirror(str(repository.path))
    mirror.fetch()
    changed = mirror.changed_paths(head, mirror.resolve("WORKTREE"))
    assert changed == ["file", "file/inner", "forced.so", "gone"]


def test_worktree_holds_a_submodule_that_is_only_staged(repository):
    head = repository.commit()
    Repository(repository.path / "inner").commit()
    repository.git("add", "inner")
    mirror = Mirror(str(repository.path))
    mirror.fetch()
    assert mirror.changed_paths(head, mirror.resolve("WORKTREE")) == ["inner"]


@pytest.mark.parametrize("detached", [False, True])
def test_a_shallow_clone_gives_the_history_that_it_has_and_more_later(
    repository, tmp_path, detached
):
    first, _, base, head = (repository.commit(files={"n": str(n)}) for n in range(4))
    clone = str(tmp_path / "shallow")
    repository.git("clone", "-q", "--depth=2", f"file://{repository.path}", clone)
    if detached:
        repository.git("-C", clone, "checkout", "-q", "--detach")
        repository.git("-C", clone, "branch", "-qD", "main")
    mirror = Mirror(clone)
    mirror.fetch()
    assert mirror.merge_base(mirror.resolve("HEAD~"), mirror.resolve("HEAD")) == base
    mirror.check_out(mirror.resolve("WORKTREE"), tmp_path / "work")
    assert repository.git("-C", tmp_path / "work", "rev-list", "HEAD~").split() == [head, base]
    repository.git("-C", clone, "fetch", "-q", "--unshallow")
    mirror.fetch()
    assert mirror.merge_base(mirror.resolve("HEAD~3"), head) == first


def test_the_locks_of_a_git_that_was_killed_stop_no_later_fetch(repository):
    repository.commit()
    mirror = mirror_of(repository)
    tip = repository.commit()
    (mirror.path / "refs/heads/main.lock").touch()

    mirror.fetch()

    assert mirror.resolve("main") == tip


def test_a_fetch_that_runs_out_of_room_leaves_no_commit_without_its_files(repository):
    repository.commit()
    mirror = mirror_of(repository)
    large = random.Random(1).randbytes(2**21).hex()
    tip = repository.commit(files={"large": large})
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, usual[1]))
    try:
        with pytest.raises(BadInput):
            mirror.fetch()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)

    assert mirror.read_file(mirror.resolve(tip), "large") == large
