import json
import re

import pytest

from perfci.errors import BadInput
from perfci.suite.reader import read_suite
from perfci.suite.starters import write_starter
from tests.support.repositories import Repository


def started(repository):
    return read_suite(write_starter(repository.path).path)


@pytest.mark.parametrize(
    ("files", "kind", "install", "reference"),
    [
        ("llumnix/entrypoints/vllm/api_server.py setup.py", "llumnix", ".[vllm]", "vllm"),
        (
            "cmd/gateway/main.go python/llumnix/setup.py",
            "command",
            "-r python/discovery/requirements.txt",
            "vllm",
        ),
        ("vllm/engine/arg_utils.py setup.py", "vllm", ".", None),
        ("cmd/gateway/main.go pyproject.toml", "command", ".", None),
        ("requirements.txt", "command", "-r requirements.txt", None),
        ("main.go", "command", None, None),
    ],
)
def test_it_knows_a_repository_by_its_files(repository, files, kind, install, reference):
    repository.commit(files=dict.fromkeys(files.split(), ""))
    suite = started(repository)
    scenario = suite.scenarios["chat"]
    subject = suite.targets[scenario.subject]
    assert (subject.kind, scenario.reference) == (kind, reference)
    assert next(iter(subject.install), None) == install
    assert (scenario.rounds, suite.project.drafts) == ("auto", False)


ROUTER = """
parser.add_argument("--port", type=int)
parser.add_argument(
    "%s",
    %s
)
parser.add_argument("--other", nargs="+")
"""


@pytest.mark.parametrize(
    ("flag", "options", "ending"),
    [
        ("--worker-urls", 'nargs="*",', "--worker-urls {upstreams}"),
        ("--static-backends", "type=str,", "roundrobin --static-backends {upstreams_csv}"),
    ],
)
def test_a_router_is_started_by_its_script_before_real_engines(repository, flag, options, ending):
    pyproject = '[project]\nrequires-python = ">=3.13"\n'
    pyproject += '[project.scripts]\nlint = "a:b"\nmy-router = "a:c"'
    files = {"pyproject.toml": pyproject, "src/cli.py": ROUTER % (flag, options), ".gitmodules": ""}
    repository.commit(files=files)
    suite = started(repository)
    router = suite.targets[suite.scenarios["chat-simulated-plain"].subject]
    assert router.command.startswith("my-router --host {host} --port {port} ")
    assert router.command.endswith(ending)
    assert (router.python, router.submodules) == ("3.13", True)
    assert suite.targets[router.fronts].kind == "vllm"


@pytest.mark.parametrize("mark", ["vllm/engine/arg_utils.py", "python/sglang/launch_server.py"])
def test_an_engine_gets_the_standard_workloads_with_its_parsers_on(repository, mark):
    repository.commit(files={mark: ""})
    starter = write_starter(repository.path)
    schema = read_suite(starter.path).scenarios["chat-simulated-schema"]
    assert "--reasoning-parser" in schema.engine_args
    assert "--tool-call-parser" in schema.engine_args
    assert not starter.has_guesses


@pytest.mark.parametrize(
    "files",
    [
        "cmd/gateway/main.go python/llumnix/setup.py",
        "vllm/engine/arg_utils.py",
    ],
)
def test_pull_requests_of_an_engine_are_checked_with_no_gpu(repository, files):
    repository.commit(files=dict.fromkeys(files.split(), ""))
    suite = started(repository)
    for_pulls = [each for each in suite.scenarios.values() if "pull_request" in each.on]
    assert {(each.is_simulated, each.gpus) for each in for_pulls} == {(True, 0)}
    assert suite.stand_in_for(suite.scenarios["chat"]).name == "chat-simulated-plain"
    assert suite.stand_in_for(suite.scenarios["chat-soak"]).name == "chat-simulated-soak"


def test_llumnixs_pull_requests_are_timed_for_the_gap_between_steps(repository):
    repository.commit(files={"llumnix/entrypoints/vllm/api_server.py": ""})
    suite = started(repository)
    [scenario] = [each for each in suite.scenarios.values() if "pull_request" in each.on]
    assert (scenario.is_simulated, scenario.watch[0]) == (True, "step_gap_ms")
    assert suite.stand_in_for(suite.scenarios["chat"]) == scenario


def test_an_unknown_servers_simulated_scenario_works_once_uncommented(repository):
    path = write_starter(repository.path).path
    before, title, rest = path.read_text().partition("# [scenarios.chat-simulated]")
    lines = (re.sub(r"^# (?=[a-z\[])", "", line) for line in (title + rest).splitlines())
    path.write_text(before + "\n".join(lines))
    assert read_suite(path).scenarios["chat-simulated-plain"].is_simulated


@pytest.mark.parametrize(
    ("remote", "repo", "github"),
    [
        ("git@github.com:Org/Fast.js.git", None, "Org/Fast.js"),
        ("ssh://git@github.com:22/Org/Fast.js/", None, "Org/Fast.js"),
        (
            "https://me:hidden@github.com/Org/Fast.js",
            "https://github.com/Org/Fast.js",
            "Org/Fast.js",
        ),
        ("https://hidden@example.org/a/Fast.js.git", "https://example.org/a/Fast.js.git", None),
        ("https://notgithub.com/Org/Fast.js", None, None),
    ],
)
def test_it_reads_the_remote_and_leaves_out_its_password(repository, remote, repo, github):
    repository.git("remote", "add", "upstream", remote)
    project = started(repository).project
    assert (project.name, project.repo, project.github) == ("fast.js", repo or remote, github)


def test_it_watches_the_remotes_main_line_and_not_the_branch_in_hand(repository, tmp_path):
    repository.git("checkout", "-b", "trunk")
    repository.commit()
    repository.git("clone", "-q", ".", tmp_path / "clone")
    repository.git("-C", tmp_path / "clone", "checkout", "-b", "topic")
    assert read_suite(write_starter(tmp_path / "clone").path).project.branch == "trunk"


def test_a_clone_with_no_remote_and_an_odd_name_is_watched_where_it_is(tmp_path):
    repository = Repository(tmp_path / '_Mý "$erver"')
    project = started(repository).project
    assert (project.name, project.repo, project.branch) == ("m-erver", str(repository.path), "main")


def test_it_writes_at_the_root_and_never_over_a_suite(perfci, repository):
    repository.commit(files={"docs/index.md": ""})
    path = repository.path / "perfci.toml"
    done = perfci("init", "--json", cwd=repository.path / "docs")
    assert json.loads(done.stdout)["path"] == str(path)
    path.write_text("mine")

    again = perfci("init", repository.path)

    assert (again.returncode, path.read_text()) == (2, "mine")
    assert "exists already" in again.stderr


@pytest.mark.parametrize("name", [".", "absent"])
def test_it_needs_a_clone(tmp_path, name):
    with pytest.raises(BadInput, match="clone of the repository"):
        write_starter(tmp_path / name)
