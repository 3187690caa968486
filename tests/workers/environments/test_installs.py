"""Installs by the real uv, from folders of wheels and loopback indexes."""

import shutil
import tarfile
from pathlib import Path

import pytest

from perfci.errors import BadInput
from tests.support.packages import project_files, write_wheel
from tests.support.remotes import answering, refusing
from workers.environments.releases import releases_between
from workers.failures import StageFailed


def failure_of(build, *args):
    with pytest.raises(StageFailed) as stopped:
        build(*args)
    return stopped.value.failure


@pytest.mark.slow
def test_a_build_gets_what_it_declares_and_build_requires_and_the_server_neither(
    repository, index, environment_of, printed_by
):
    write_wheel(
        index, "compiler", "1.0", {"compiler.py": "def main(): pass"}, (), "cc1=compiler:main"
    )
    files = project_files([], "print('built')")
    files["pyproject.toml"] = files["pyproject.toml"].replace("[]", '["tool"]')
    files["backend.py"] += "import tool, subprocess; subprocess.check_call('cc1')"
    keys = 'install = [".", OFFLINE]\nbuild_requires = ["compiler"]'
    environment = environment_of(repository.commit(files=files), keys)
    assert printed_by(environment, "layer") == "built"
    assert set(environment.inventory.packages) == {"python", "layer"}
    assert environment.own_packages == ("layer",)


def test_layers_and_overlays_hold_bytecode(repository, environment_of, perfci_home, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    environment_of(repository.commit(files=project_files(["tool"])), 'install = [".", OFFLINE]')
    compiled = (perfci_home / "environments").rglob("site-packages/__pycache__/*.pyc")
    assert {path.name.split(".")[0] for path in compiled} >= {"tool", "layer"}


@pytest.mark.slow
def test_targets_that_differ_only_in_their_index_each_run_their_own(
    repository, index, tmp_path, environment_of, printed_by
):
    other = shutil.copytree(index, tmp_path / "other")
    write_wheel(other, "tool", "2.0", {"tool.py": "print('two')"})
    commit, keys = repository.commit(), 'install = ["tool", "--no-index"]\nenv.UV_FIND_LINKS = "{}"'
    found = [
        printed_by(environment_of(commit, keys.format(each)), "tool") for each in (index, other)
    ]
    assert found == ["one", "two"]


@pytest.mark.slow
def test_other_variables_split_a_layer_only_where_a_package_is_built_from_source(
    repository, index, tmp_path, environment_of, printed_by, perfci_home
):
    commit, keys = repository.commit(), 'install = ["{}", OFFLINE]\nenv.FLAVOR = "{}"'
    for flavor in ("fast", "safe"):
        environment_of(commit, keys.format("tool", flavor))
    assert len(list(perfci_home.glob("environments/layer-*/pyvenv.cfg"))) == 1

    files = project_files([])
    files["backend.py"] += """
import os
Path("src/layer.py").write_text(f"print({os.environ['FLAVOR']!r})")
"""
    for name, text in files.items():
        (tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "source" / name).write_text(text)
    with tarfile.open(index / "layer-1.0.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "source", "layer-1.0")
    for flavor in ("fast", "safe"):
        assert printed_by(environment_of(commit, keys.format("layer", flavor)), "layer") == flavor


@pytest.mark.slow
def test_a_pin_replaces_one_package_for_one_side_and_keeps_its_extras(
    repository, index, environment_of
):
    write_wheel(index, "web", "1.0", {}, ['tool; extra == "vllm"'])
    commit = repository.commit(files=project_files(["web[vllm]==1.0"]))
    keys = 'install = [".", OFFLINE]\nconstraints = ["web<2"]'
    environment_of(commit, keys)
    write_wheel(index, "web", "2.0", {}, ['tool; extra == "vllm"'])
    write_wheel(index, "tool", "2.0", {})

    packages = environment_of(commit, keys, {"Web": "2.0", "unused": "1"}).inventory.packages
    assert (packages["web"], packages["tool"]) == ("2.0", "1.0")
    later = repository.commit(files=project_files(["web"]))
    assert environment_of(later, 'install = [".", OFFLINE]').inventory.packages["web"] == "1.0"


@pytest.mark.parametrize(
    ("pins", "words"),
    [({"tool": "7"}, "tool==7"), ({"layer": "2"}, "from source"), ({"tool": "1\n-e ."}, "version")],
)
def test_a_pin_that_cannot_be_installed_fails_the_install(repository, environment_of, pins, words):
    commit = repository.commit(files=project_files(["tool"]))
    failure = failure_of(environment_of, commit, 'install = [".", OFFLINE]', pins)
    assert (failure.stage, failure.cause) == ("install", "commit")
    assert words in failure.reason


def test_releases_are_listed_in_order_whatever_the_target_pins(repository, index, plan_with):
    for version in ("0.9", "1.0.post1", "1.2", "1.10rc1", "1.10", "2.0"):
        write_wheel(index, "tool", version, {})
    plan = plan_with(repository.commit(), 'install = ["tool==1.2", OFFLINE]')
    assert releases_between(plan, "Tool", "1.0", "v1.10") == ["1.0", "1.0.post1", "1.2", "1.10"]


@pytest.mark.parametrize(
    ("package", "good", "bad", "words"),
    [
        ("tool", "1.0", "3", "--bad: the index has no release 3 of tool"),
        ("tool", "old", "3", '--good: "old" is not a version'),
        ("tool", "3", "1.0", "must be an older release"),
        ("tol", "1", "2", "--package.*installs no package tol"),
    ],
)
def test_a_search_of_releases_names_the_flag_that_is_wrong(
    repository, plan_with, package, good, bad, words
):
    plan = plan_with(repository.commit(), 'install = ["tool", OFFLINE]')
    with pytest.raises(BadInput, match=words):
        releases_between(plan, package, good, bad)


@pytest.mark.parametrize(
    ("remote", "outage"),
    [
        (refusing, "index"),
        (lambda: answering(503), "index"),
        (lambda: answering(429), "index"),
        (lambda: answering(403), "index"),
        (lambda: answering(404), "commit"),
    ],
)
def test_an_index_that_is_away_is_an_outage_and_a_missing_package_is_not(
    repository, environment_of, remote, outage
):
    with remote() as url:
        keys = f'install = ["tool", "--index-url {url}"]\nenv.UV_HTTP_RETRIES = "0"'
        assert failure_of(environment_of, repository.commit(), keys).cause == outage


def test_a_build_that_prints_a_network_error_is_the_commits_fault(repository, environment_of):
    files = project_files([])
    files["backend.py"] += "raise OSError('error: error sending request for url')"
    commit = repository.commit(files=files)
    assert failure_of(environment_of, commit, 'install = [".", OFFLINE]').cause == "commit"


def test_a_remote_that_is_gone_is_an_outage_and_a_missing_commit_is_not(repository, environment_of):
    repository.commit()
    assert failure_of(environment_of, "1" * 40, "").cause == "commit"
    commit = repository.commit("not fetched yet")
    shutil.rmtree(repository.path)
    assert failure_of(environment_of, commit, "").cause == "remote"


def test_a_build_command_ends_at_the_targets_limit(repository, environment_of):
    keys = 'build = "sleep 600"\nbuild_timeout_s = 0.3'
    failure = failure_of(environment_of, repository.commit(), keys)
    assert (failure.stage, failure.cause) == ("build", "time-limit")


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("")])
def test_a_damaged_checkout_or_layer_is_made_again(
    repository, environment_of, printed_by, perfci_home, damage
):
    commit, keys = repository.commit(files={"server.py": "whole"}), 'install = ["tool", OFFLINE]'
    damage(environment_of(commit, keys).cwd / "server.py")
    damage(next(perfci_home.glob("environments/layer-*/lib/*/site-packages/tool.py")))
    environment = environment_of(commit, keys)
    assert (environment.cwd / "server.py").read_text() == "whole"
    assert printed_by(environment, "tool") == "one"


def test_vllms_flags_are_read_from_its_source_whatever_its_version(
    repository, index, environment_of
):
    engine = """
# parser.add_argument("--swap-space")
group.add_argument(
    "--enable-log-requests", help="Replaces --disable-log-requests."
)
parser.add_argument('-q', '--quantization')
"""
    front = "class FrontendArgs:\n    api_key: str\n\nclass Other:\n    hidden: int\n"
    files = {"vllm/engine/arg_utils.py": engine, "vllm/entrypoints/openai/cli_args.py": front}
    write_wheel(index, "vllm", "0.1", {"vllm/__init__.py": "raise SystemExit", **files})
    inventory = environment_of(repository.commit(), 'install = ["vllm", OFFLINE]').inventory
    assert inventory.vllm_flags == {"--enable-log-requests", "--quantization", "--api-key"}


def test_llumnixs_flags_leave_out_those_of_its_v1_server(repository, index, environment_of):
    source = """
class EntrypointsArgs:
    flag = "--ray-cluster-port"

class VLLMV1EntrypointsArgs:
    flag = "--request-output-queue-port"

@dataclass
class ManagerArgs:
    flag = "--initial-instances"
"""
    write_wheel(
        index, "llumnix", "0.1", {"llumnix/__init__.py": "", "llumnix/arg_utils.py": source}
    )
    inventory = environment_of(repository.commit(), 'install = ["llumnix", OFFLINE]').inventory
    assert inventory.llumnix_flags == {"--ray-cluster-port", "--initial-instances"}
