"""A suite that lies in a clone of its repository."""

import pytest

from perfci.errors import BadInput
from tests.support.stored import suite_text
from workers.standalone.runner import Standalone


@pytest.fixture
def clone(repository, tmp_path):
    """Clone the repository as it is now. Gives a function that opens the suite in the clone."""

    def make(*options, spelt="", plain=""):
        folder, url = tmp_path / "clone", repository.path.as_uri()
        repository.git("clone", "-q", *options, url, str(folder))
        text = suite_text(repository, scenario='reference = "plain"')
        text = text.replace(str(repository.path), url + spelt)
        (folder / "perfci.toml").write_text(text.replace("plain]", f"plain]\n{plain}"))
        return lambda: Standalone(folder / "perfci.toml", [], "none")

    return make


def test_the_default_is_the_repositorys_tip_and_a_stale_branch_is_said_to_be(
    repository, clone, capsys
):
    stale = repository.commit()
    open_suite = clone()
    tip = repository.commit()

    assert (open_suite().commit(None), open_suite().commit("main")) == (tip, stale)
    assert f"main is {stale[:7]} in your clone" in capsys.readouterr().err


def test_a_shallow_checkout_of_a_pull_request_names_its_head_with_its_history(repository, clone):
    main = repository.commit()
    repository.git("checkout", "-q", "-b", "proposed")
    proposed = [repository.commit() for _ in range(2)]
    open_suite = clone("--depth=1", spelt="/.git")
    repository.git("checkout", "-q", "main")
    repository.git("update-ref", "refs/pull/1/head", "proposed")
    repository.git("branch", "-D", "proposed")

    host = open_suite()

    assert host.mirror.lineage(host.commit("main"), host.commit("HEAD")) == [main, *proposed]


def test_a_targets_rev_must_be_known_to_the_repository_itself(repository, clone):
    repository.commit()

    with pytest.raises(BadInput, match='unknown revision "origin/main"'):
        clone(plain='rev = "origin/main"')()
