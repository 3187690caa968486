"""Per-commit environments, built by the real uv from a folder of wheels."""

import subprocess
import threading
from types import SimpleNamespace

import pytest

from tests.support.packages import project_files, write_wheel
from tests.support.plans import TOY_SUITE, plan_for
from tests.support.repositories import Repository
from workers.environments.locks import LocalLocks
from workers.failures import StageFailed
from workers.servers.arms import SAME_CODE, Arm, prepare_arms
from workers.workspace.sandbox import sandbox_available
from workers.workspace.workspace import open_workspace

SUITE = """
[targets.layer]
kind = "command"
command = "serve"
install = [".[vllm]", "--no-index", "--find-links INDEX"]
env = { INDEX_TO_SHOW_A_SANDBOX = "INDEX" }

[targets.vllm]
kind = "vllm"
installed_by = "layer"

[scenarios.chat]
subject = "layer"
reference = "vllm"
model = "m"
"""


def needs(vllm):
    return [f'vllm=={vllm}; extra == "vllm"', "tool"]


@pytest.fixture
def index(tmp_path):
    folder = tmp_path / "index"
    folder.mkdir()
    write_wheel(
        folder, "vllm", "0.6.3", {"vllm/__init__.py": "", "vllm/entrypoints/api_server.py": ""}
    )
    write_wheel(folder, "vllm", "0.35.0", {"vllm/__init__.py": ""})
    tool = {"tool.py": "def main():\n    import layer\n    print(layer.VALUE)"}
    write_wheel(folder, "tool", "1.0", tool, scripts="serve = tool:main")
    return folder


@pytest.fixture
def arms_of(repository, index):
    def prepare(head, text=SUITE, announce=print, **fields):
        plan = plan_for(repository, head, text.replace('INDEX"', f'{index}"'), **fields)
        with open_workspace(trusted=plan.trusted, cancelled=threading.Event()) as workspace:
            return {arm.name: arm for arm in prepare_arms(plan, workspace, LocalLocks(), announce)}

    return prepare


def output_of(arm, *argv):
    environment = arm.environment
    options = {"cwd": "/", "env": environment.variables, "capture_output": True, "text": True}
    done = subprocess.run(argv, **options)
    return done.stdout + done.stderr


def entries(home, kind):
    return [
        path
        for path in (home / "environments").glob(f"{kind}-*")
        if path.is_dir() and not path.suffix
    ]


@pytest.mark.slow
def test_commits_share_a_layer_and_a_reference_that_sees_neither(repository, arms_of, perfci_home):
    base = repository.commit(files=project_files(needs("0.6.3"), "VALUE = 'base'"))
    head = repository.commit(files=project_files(needs("0.6.3"), "VALUE = 'head'"))
    arms = arms_of(head, base=base)
    assert set(arms) == {"base", "head", "head-reference"}
    assert len(entries(perfci_home, "layer")) == 1
    assert output_of(arms["base"], "serve") == "base\n"
    assert output_of(arms["head"], "serve") == "head\n"
    assert "No module named 'layer'" in output_of(arms["head-reference"], "serve")
    assert set(arms_of(head, base=base, run_shared_reference=False)) == {"base", "head"}


@pytest.mark.slow
def test_a_build_sees_its_commit_and_checkout_in_the_targets_variables(repository, arms_of):
    files = project_files(needs("0.6.3"))
    files["backend.py"] += """
import os
built_in = Path(os.environ["SOURCE"]).samefile(".")
Path("src/layer.py").write_text(f"VALUE = {os.environ['STAMP'], built_in}")
"""
    head = repository.commit(files=files)
    text = SUITE.replace("env = {", 'env = { STAMP = "at {commit}", SOURCE = "{checkout}",')

    assert output_of(arms_of(head, text)["head"], "serve") == f"('at {head}', True)\n"


@pytest.mark.slow
def test_each_commit_brings_its_own_vllm_and_a_new_release_changes_nothing(
    repository, arms_of, index
):
    base = repository.commit(files=project_files(needs("0.6.3")))
    arms_of(base)
    write_wheel(index, "tool", "2.0", {"tool.py": ""})
    head = repository.commit(files=project_files(needs("0.35.0")))
    packages = {
        name: arm.environment.inventory.packages for name, arm in arms_of(head, base=base).items()
    }
    assert packages["base-reference"]["vllm"] == packages["base"]["vllm"] == "0.6.3"
    assert packages["head-reference"]["vllm"] == packages["head"]["vllm"] == "0.35.0"
    assert {each["tool"] for each in packages.values()} == {"1.0"}


@pytest.mark.slow
def test_the_reference_takes_the_subjects_protocol_or_says_that_it_cannot(repository, arms_of):
    base = repository.commit(files=project_files(needs("0.6.3")))
    head = repository.commit(files=project_files(needs("0.35.0")))
    text = SUITE.replace('"serve"', '"serve"\nprotocol = "generate"')
    arms = arms_of(head, text, base=base)
    assert (arms["base-reference"].protocol, arms["base-reference"].notes) == ("generate", ())
    assert arms["head-reference"].protocol == "openai-completions"
    assert "Not like for like" in arms["head-reference"].notes[0]


@pytest.mark.slow
def test_a_subject_that_ignores_the_checkout_is_at_its_own_commit_and_says_so(repository, arms_of):
    pinned, base, head = (repository.commit(files={"server.py": f"# {n}"}) for n in range(3))
    text = '[targets.mine]\nkind = "command"\ncommand = "serve"\n[scenarios.chat]\nsubject = "mine"'
    assert arms_of(head, text, kind="compare", base=base)["base"].notes == ()

    text = text.replace("[scenarios", f'repo = "{repository.path}"\nrev = "{pinned}"\n[scenarios')
    arms = arms_of(head, text, kind="compare", base=base)
    assert {arm.commit for arm in arms.values()} == {pinned}
    assert arms["base"].notes == (SAME_CODE,)


@pytest.mark.slow
def test_a_requirements_file_is_read_at_each_commit(repository, arms_of):
    base = repository.commit(files={"needs.txt": "\ufeffvllm == 0.6.3  # pinned\r\n"})
    head = repository.commit(files={"needs.txt": "-r more.txt", "more.txt": "vllm==0.35.0"})
    arms = arms_of(head, SUITE.replace(".[vllm]", "-r needs.txt"), base=base)
    versions = [arms[name].environment.inventory.packages["vllm"] for name in ("base", "head")]
    assert versions == ["0.6.3", "0.35.0"]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (project_files(needs("9.9")), "vllm==9.9"),
        ({"backend.py": "raise RuntimeError('planted')"}, "planted"),
    ],
)
@pytest.mark.slow
def test_a_commit_that_does_not_install_is_blamed_with_the_log(repository, arms_of, files, words):
    head = repository.commit(files=project_files(needs("0.6.3")))
    base = repository.commit(files=files)
    with pytest.raises(StageFailed) as stopped:
        arms_of(head, base=base)
    failure = stopped.value.failure
    assert (failure.stage, failure.arm) == ("install", "base")
    assert words in failure.log_tail


@pytest.mark.skipif(not sandbox_available(), reason="bubblewrap cannot run here")
@pytest.mark.slow
def test_untrusted_code_builds_but_alters_no_cache_and_sees_no_secret(
    repository, arms_of, perfci_home, monkeypatch, tmp_path
):
    arms_of(repository.commit(files=project_files(needs("0.6.3"))))
    (layer,) = entries(perfci_home, "layer")
    (perfci_home / "secret").write_text("key")
    monkeypatch.setenv("HF_TOKEN", "key")
    check = f"""
import os, pathlib
assert "HF_TOKEN" not in os.environ
assert not os.path.exists("{perfci_home}/secret")
assert os.path.exists("{layer}/lock.txt") and not os.access("{layer}/lock.txt", os.W_OK)
pathlib.Path("{perfci_home}/planted").touch()
"""
    head = repository.commit(files={"check.py": check})

    def stored():
        return {path for path in perfci_home.glob("*/*") if path.suffix != ".lock"}

    before = stored()
    text = SUITE.replace('"serve"', '"serve"\nbuild = "{python} check.py"')
    assert (
        arms_of(head, text, trusted=False)["head"].environment.inventory.packages["layer"] == "1.0"
    )
    assert stored() == before
    assert not (perfci_home / "planted").exists()
    with pytest.raises(StageFailed, match="the build command failed"):
        arms_of(head, text)


@pytest.mark.skipif(not sandbox_available(), reason="bubblewrap cannot run here")
@pytest.mark.slow
def test_untrusted_code_cannot_have_perfci_write_through_a_link(repository, arms_of, tmp_path):
    (tmp_path / "notes").write_text("mine")
    link = f"import os; os.symlink('{tmp_path}/notes', os.path.dirname(os.getcwd()) + '.size')"
    head = repository.commit(files={**project_files(needs("0.6.3")), "link.py": link})
    with pytest.raises(StageFailed, match="lead out of its sandbox"):
        arms_of(
            head, SUITE.replace('"serve"', '"serve"\nbuild = "{python} link.py"'), trusted=False
        )
    assert (tmp_path / "notes").read_text() == "mine"


def engine_wheel(folder, value):
    folder.mkdir(exist_ok=True)
    return write_wheel(folder, "engine", "1.0", {"engine.py": f"print({value!r})"})


@pytest.mark.parametrize("line", ["./vendor/{}", "engine @ file:vendor/{}", "engine @ ./vendor/{}"])
@pytest.mark.slow
def test_a_vendored_dependency_reaches_the_reference_as_each_commit_has_it(
    repository, arms_of, line
):
    name = engine_wheel(repository.path / "vendor", "old").name
    first = repository.commit(files=project_files([*needs("0.6.3"), "engine>=1"]))
    second = repository.commit(files={"src/layer.py": "VALUE = 2"})
    engine_wheel(repository.path / "vendor", "new")
    third = repository.commit()
    text = SUITE.replace('".[vllm]"', f'".[vllm]", "{line.format(name)}"')
    assert "base-reference" not in arms_of(second, text, base=first)
    arms = arms_of(third, text, base=second)
    assert output_of(arms["base-reference"], "python", "-m", "engine") == "old\n"
    assert output_of(arms["head-reference"], "python", "-m", "engine") == "new\n"
    assert "No module named 'layer'" in output_of(arms["head-reference"], "serve")


@pytest.mark.slow
def test_a_package_outside_the_checkout_is_built_again_when_it_changes(
    repository, arms_of, tmp_path
):
    head, outside = repository.commit(), Repository(tmp_path / "outside")
    text = SUITE.replace(".[vllm]", f"{outside.path}[vllm]")
    for value in ("old", "new"):
        outside.commit(files=project_files(needs("0.6.3"), f"VALUE = {value!r}"))
        assert output_of(arms_of(head, text)["head"], "serve") == f"{value}\n"


@pytest.mark.slow
def test_a_build_that_uses_engine_args_runs_again_when_they_change(repository, arms_of):
    head = repository.commit(files=project_files(needs("0.6.3")))
    text = SUITE.replace('"serve"', '"serve"\nbuild = "touch {engine_args}"')
    for word in ("one", "two"):
        arm = arms_of(head, f'{text}engine_args = "{word}"')["head"]
        assert (arm.environment.cwd / word).exists()


@pytest.mark.parametrize(
    ("layer", "engine", "digests"),
    [("a", "b", ("a", "b")), ("a", None, ("a", None)), (None, "b", ("b", None))],
)
def test_the_images_of_a_layer_and_of_its_engine_are_both_recorded(layer, engine, digests):
    def arm_in(digest, behind=None):
        environment = SimpleNamespace(image=digest and SimpleNamespace(digest=digest))
        return Arm("head", "any", None, "abc", environment, "openai-chat", engine=behind)

    arm = arm_in(layer, arm_in(engine))
    assert (arm.image_digest, arm.engine_image_digest) == digests


def test_an_arm_is_announced_only_when_something_is_built_for_it(toy_repository, arms_of):
    head, first, second = toy_repository.commit(), [], []
    arms_of(head, TOY_SUITE, first.append)
    arms_of(head, TOY_SUITE, second.append)
    assert (first, second) == ([f"preparing mine at {head[:7]}"], [])
