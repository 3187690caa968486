import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfci.diagnose.diagnosis import diagnose
from perfci.diagnose.evidence import Evidence
from perfci.report.reproduce import command_for
from perfci.suite.reader import parse_suite
from perfci.wire.masking import Secrets, masked_plan, shown_command
from perfci.wire.results import Command, Plan

SUITE = """
[project]
name = "toy"
repo = "https://github.com/org/toy"
[targets.toy]
kind = "command"
command = "{python} server.py --port {port}"
TARGET
[scenarios.chat]
subject = "toy"
SCENARIO
"""
IN_A_TARGET = [
    'env = { API_KEYS = "other-1,SECRET" }',
    'env = { DB_PWD = "SECRET" }',
    'env = { LICENCE = "SECRET" }',
    'env = { NOTIFY = "https://hooks.example.org/services/T0/SECRET" }',
    'env = { NOTIFY = "https://SECRET.example.org" }',
    'env = { DSN = "host=db user=me pw=SECRET" }',
    """env = { EXTRA = '{"upstreams": [{"login": "SECRET"}]}' }""",
    'args = "--redis-auth SECRET"',
    'args = "--api-key first-1 SECRET"',
    'args = "--dtype half SECRET"',
    'args = "--to=redis://:SECRET@127.0.0.1:6379"',
    'args = "--hook /hooks/SECRET"',
    "args = \"-H 'X-Tenant: SECRET'\"",
    "build = \"sh -c 'login SECRET && make'\"",
    'stop = "curl http://127.0.0.1:{port}/quit?k=SECRET"',
    'ready = "/health?sig=SECRET"',
    'install = ["--extra-index-url https://index.example.org/SECRET/simple"]',
    'install = ["pkg @ git+https://SECRET@github.com/org/pkg"]',
    'processes = [{ name = "db", command = "db", env = { LOGIN = "SECRET" } }]',
]
IN_A_SCENARIO = [
    'engine_args = "--webhook SECRET"',
    'workload = { body = { metadata = { tenant = "SECRET" } } }',
    'workload = { path = "/SECRET/v1/completions" }',
    'workload = { path = "/v1/completions?code=SECRET" }',
    'workload = { headers = { X-Tenant = "SECRET" } }',
]


def plan_with(target="", scenario=""):
    text = SUITE.replace("TARGET", target).replace("SCENARIO", scenario)
    suite = parse_suite(text, "perfci.toml", None)
    chat = suite.scenarios["chat"]
    return Plan(
        kind="track", repo=suite.project.repo, scenario=chat, targets=suite.targets, head="a"
    )


def secrets_of(plan):
    secrets = Secrets()
    secrets.learn_plan(plan)
    return secrets


@pytest.mark.parametrize("secret", ["swordfish", "x7Kq29LmZp0w", "9f86d081884c7d659a2f"])
def test_a_secret_is_hidden_wherever_a_suite_has_it_and_whatever_its_name(secret):
    lines = [*((line, "") for line in IN_A_TARGET), *(("", line) for line in IN_A_SCENARIO)]
    for line in lines:
        plan = plan_with(*(part.replace("SECRET", secret) for part in line))
        said = secrets_of(plan).masked(f"cannot use {secret}.example.org")
        assert secret not in masked_plan(plan).model_dump_json() + command_for(plan) + said, line


def test_a_secret_is_hidden_as_a_key_in_json():
    plan = plan_with("""env = { USERS = '{"sk-x7Kq29LmZp0w": {"fp8_e4m3": true, "50256": 1}}' }""")

    assert masked_plan(plan).targets["toy"].env["USERS"].startswith('{"***": {')
    assert secrets_of(plan).masked("no quota for sk-x7Kq29LmZp0w") == "no quota for ***"
    command = Command(argv=("serve", "--config", '{"fp8_e4m3": true, "50256": 1, "use_v2": 0}'))
    assert shown_command(command) == command


def test_a_key_in_the_url_of_the_workers_index_is_hidden():
    index, secrets = "https://dl.example.org/x7Kq29LmZp0w/team/python/simple/", Secrets()
    secrets.learn_host({"UV_INDEX": f"https://download.pytorch.org/whl/cpu private={index}"})

    said = secrets.masked(f"python cannot fetch {index}ray/")

    assert said == "python cannot fetch https://dl.example.org/***/team/python/simple/ray/"


def test_a_number_is_hidden_only_under_a_secrets_name():
    plan = plan_with('env = { DB_PWD = "48151623", BLOCKS = "48151624" }')

    assert masked_plan(plan).targets["toy"].env == {"DB_PWD": "***", "BLOCKS": "48151624"}


@pytest.mark.parametrize(
    "line",
    [
        "/opt/env/bin/python -m vllm.entrypoints.cli.main serve Qwen/Qwen2.5-7B --host 127.0.0.1",
        "vllm serve {model} --dtype bfloat16 --max-num-seqs=64 --kv-cache-dtype fp8_e5m2 -O3",
        "serve --gpu-memory-utilization 0.9 --no-async-scheduling --scheduler-cls layer.Mine",
        """serve --speculative-config '{"method": "ngram", "num_speculative_tokens": 3}'""",
        "{checkout}/router --policy round_robin --workers http://{host}:{engine.port}/v1",
        "serve --attention-backend FLASH_ATTN --sizes 1,2,4 --config /etc/serve.yaml",
        "make gateway-build scheduler-build -j 4",
        "sh -c 'cd {checkout}/rust && JOBS=4 cargo build --release 2>&1'",
    ],
)
def test_what_decides_a_servers_speed_is_shown(line):
    env = {"VLLM_LOGGING_LEVEL": "DEBUG", "PYTHONPATH": "{checkout}:/opt/plugins", "USE_AUTH": "1"}
    command = Command(argv=shlex.split(line), env=env)

    assert shown_command(command) == command


def test_an_ordinary_suite_is_repeated_as_it_is():
    install = """install = ["-e .[vllm]", "-r requirements.txt", "vllm >= 0.6, <0.7",
        "--extra-index-url https://download.pytorch.org/whl/cpu", "ray; python_version < '3.13'"]"""
    plan = plan_with(install, 'model = "org/model"\nworkload = { path = "/api/v1/completions" }')

    assert "***" not in command_for(plan)


def test_a_diagnosis_names_a_hidden_setting_that_changed_and_gives_numbers():
    secrets = secrets_of(plan_with('env = { A = "tenant-one", B = "other", C = "unchanged-1" }'))
    lines = ("serve --as tenant-one -n 4 -c unchanged-1", "serve --as other -n 1 -c unchanged-1")
    sides = (
        Evidence(commands=[secrets.masked_command(Command(argv=each.split()))]) for each in lines
    )

    found = {each.name: (each.base, each.head) for each in diagnose(*sides).settings}

    assert found == {"as": ("***1", "***2"), "-n": ("4", "1")}


@given(st.lists(st.text(" -=:/{}[]\"'\\,@?*a1", max_size=12), max_size=6))
def test_any_words_can_be_shown(words):
    assert len(shown_command(Command(argv=["sh", "-c", *words])).argv) == len(words) + 2
    assert len(shown_command(Command(argv=words)).argv) == len(words)
