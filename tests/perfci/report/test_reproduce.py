import subprocess
from pathlib import Path

import pytest

from perfci.report.reproduce import command_for, suite_text_of
from perfci.suite import reader
from perfci.suite.fingerprint import fingerprint
from perfci.wire.results import Plan

SUITE = '''
[project]
name = "toy"
repo = "https://example.org/toy.git"
[targets.plain]
kind = "command"
command = "serve --port {port}"
[targets.toy]
extends = "plain"
args = "--title '$HOME `id`'"
env = { NOTE = """a\nEND_OF_SUITE\nb""" }
processes = [{ name = "engine", command = "engine" }]
[scenarios.chat]
subject = "toy"
reference = "plain"
min_effect_pct = { default = 3, ttft_mean_ms = 12 }
workload = { concurrency = [4, 16], requests = 77, body = { top_k = 5 } }
'''


def plan_in(text, **more):
    suite = reader.parse_suite(text, "other.toml", None)
    scenario = list(suite.scenarios.values())[-1]
    fields = {"repo": suite.project.repo, "head": "a" * 40, "base": "b" * 40, **more}
    return Plan(kind="compare", scenario=scenario, targets=suite.targets_of(scenario), **fields)


def test_pasted_into_a_shell_it_gives_perfci_the_runs_own_scenario():
    plan = plan_in(SUITE)
    script = f'perfci() {{ echo "$@"; cat "$2"; }}\n{command_for(plan, may_read_suite=True)}'

    done = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True)

    arguments, _, text = done.stdout.partition("\n")
    assert (
        arguments == f"compare /dev/stdin --base {'b' * 40} --head {'a' * 40} --scenario=chat-c16"
    )
    again = plan_in(text)
    assert (again.scenario, again.targets, again.repo) == (plan.scenario, plan.targets, plan.repo)


def test_with_no_repository_the_suite_is_written_where_its_targets_run(tmp_path):
    plan = plan_in(SUITE, repo=None, folder=str(tmp_path), base=None, head="")
    script = f'perfci() {{ echo "$2"; }}\n{command_for(plan, may_read_suite=True)}'

    done = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True)

    path = Path(done.stdout.strip())
    assert path.parent == tmp_path
    suite = reader.read_suite(path)
    again = fingerprint(suite.scenarios["chat-c16"], suite.targets)
    assert again == fingerprint(plan.scenario, plan.targets)


@pytest.mark.parametrize(
    ("written", "secret"),
    [
        ("https://example.org", "https://me:hunter22@example.org"),
        ("--port {port}", "--port {port} --api-key hunter22"),
        ("NOTE =", 'HF_TOKEN = "hunter22", NOTE ='),
        ('command = "engine"', 'command = "engine --password=hunter22"'),
        ('command = "engine"', 'command = "engine", env = { DB_PASSWORD = "hunter22" }'),
        ("requests = 77", 'headers = { Authorization = "Bearer hunter22" }'),
    ],
)
def test_it_holds_no_secret_and_says_where_one_belongs(written, secret):
    text = suite_text_of(plan_in(SUITE.replace(written, secret)))

    assert "hunter22" not in text
    assert text.startswith("# Put your own secret")


def test_it_confines_a_forks_code():
    assert command_for(plan_in(SUITE, trusted=False)).startswith("PERFCI_SANDBOX=all perfci ")


@pytest.mark.parametrize("name", ["schema", "tools", "stop-strings"])
def test_a_standard_workload_is_repeated_by_its_name(name):
    own = f'workloads = ["{name}"]\nworkload = {{ body = {{ top_k = 5 }} }}'
    plan = plan_in(SUITE[: SUITE.index("workload = ")].replace("args =", "#") + own)

    text = suite_text_of(plan)

    assert plan_in(text).scenario == plan.scenario
