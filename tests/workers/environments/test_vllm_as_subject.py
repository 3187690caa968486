"""Wheels that are published for each commit, and vLLM's precompiled kernels."""

import pytest

from tests.support.packages import project_files, write_wheel
from tests.support.remotes import answering, refusing
from workers.failures import StageFailed

PRECOMPILED = 'install = [".", OFFLINE]\nenv.VLLM_USE_PRECOMPILED = "1"\n'
RECORD_KERNELS = """
import os
Path("src/layer.py").write_text(f"print({os.environ.get('VLLM_PRECOMPILED_WHEEL_COMMIT')!r})")
"""


def vllm_like(repository, more=""):
    files = project_files([])
    files["backend.py"] += RECORD_KERNELS + more
    return repository.commit(files={**files, "csrc/attention.cu": "old"})


@pytest.mark.parametrize(
    "lines",
    ['"vllm", "--find-links WHEELS/{commit}"', '"WHEELS/{commit}/vllm-9.0-py3-none-any.whl"'],
)
@pytest.mark.slow
def test_each_commit_runs_its_own_wheel_on_one_layer(
    repository, tmp_path, environment_of, printed_by, perfci_home, lines
):
    keys = f"install = [{lines.replace('WHEELS', str(tmp_path))}, OFFLINE]"
    for commit in (repository.commit("one"), repository.commit("two")):
        (tmp_path / commit).mkdir()
        write_wheel(tmp_path / commit, "vllm", "9.0", {"vllm.py": f"print({commit!r})"}, ["tool"])
        environment = environment_of(commit, keys)
        assert printed_by(environment, "vllm") == commit
        assert environment.own_packages == ("vllm",)
    assert len(list(perfci_home.glob("environments/layer-*/pyvenv.cfg"))) == 1


@pytest.mark.parametrize(
    "lines",
    [
        # The other index has a release of this name, which must not be measured in its place.
        '"tool", "--index-url URL/{commit}", "--find-links INDEX"',
        '"vllm", "--index-url URL/{commit}"',
        '"vllm @ URL/{commit}/vllm-1-py3-none-any.whl", OFFLINE',
        '"vllm", "--find-links INDEX/{commit}", OFFLINE',
        '"INDEX/{commit}/vllm-1-py3-none-any.whl", OFFLINE',
    ],
)
@pytest.mark.parametrize("status", [403, 404])
def test_a_commit_with_no_wheel_yet_is_not_published(
    repository, index, environment_of, lines, status
):
    keys = f"install = [{lines}]".replace("INDEX", str(index))
    with answering(status) as url, pytest.raises(StageFailed, match='"install"') as stopped:
        environment_of(repository.commit(), keys.replace("URL", url))
    assert stopped.value.failure.cause == "not-published"


@pytest.mark.slow
def test_a_branch_gets_the_kernels_of_where_it_left_main_and_says_when_they_are_not_its_own(
    repository, environment_of, printed_by
):
    start = vllm_like(repository)
    tip = repository.commit(files={"csrc/attention.cu": "main's"})
    repository.git("checkout", "-q", "-b", "work", start)
    python_only = repository.commit(files={"scheduler.py": ""})
    kernel = repository.commit(files={"csrc/attention.cu": "new"})

    found = [environment_of(commit, PRECOMPILED) for commit in (tip, python_only, kernel)]
    assert [printed_by(each, "layer") for each in found] == [tip, start, start]
    assert [len(each.notes) for each in found] == [0, 0, 1]
    assert start[:7] in found[2].notes[0]
    assert "csrc/attention.cu" in found[2].notes[0]


@pytest.mark.slow
def test_a_fork_names_the_branch_that_follows_upstream(repository, environment_of, printed_by):
    upstream = vllm_like(repository)
    repository.git("branch", "upstream")
    own = repository.commit(files={"scheduler.py": ""})
    keys = PRECOMPILED + 'env.VLLM_PRECOMPILED_WHEEL_COMMIT = "{}"'
    assert printed_by(environment_of(own, keys.format("upstream")), "layer") == upstream
    assert "may not be its own" in environment_of(own, keys.format("1" * 40)).notes[0]
    with pytest.raises(StageFailed, match=r"VLLM_PRECOMPILED_WHEEL_COMMIT.*shares no history"):
        environment_of(own, keys.format("nightly"))


@pytest.mark.parametrize(
    ("remote", "expected"), [(refusing, "index"), (lambda: answering(404), "not-published")]
)
def test_kernels_that_cannot_be_downloaded_are_waited_for(
    repository, environment_of, remote, expected
):
    download = "import urllib.request; urllib.request.urlopen({!r})"
    with remote() as url, pytest.raises(StageFailed) as stopped:
        environment_of(vllm_like(repository, download.format(url)), PRECOMPILED)
    assert stopped.value.failure.cause == expected
