import codecs
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfci.errors import BadInput
from perfci.suite.fingerprint import fingerprint
from perfci.suite.placeholders import fill_line
from perfci.suite.reader import parse_suite, read_suite

FIXTURES = Path(__file__).parents[3] / "fixtures"
SUITE = """
[project]
name = "mine"
repo = "../code"

[targets.mine]
kind = "command"
command = "{python} server.py --port {port}"

[scenarios.chat]
subject = "mine"

[scenarios.chat.workload]
concurrency = 4
"""


def parsed(text):
    return parse_suite(text, "perfci.toml", Path("/suites/here"))


def fingerprint_of(text):
    suite = parsed(text)
    (scenario,) = suite.scenarios.values()
    return fingerprint(scenario, suite.targets_of(scenario))


def test_a_repository_path_starts_at_the_suites_folder():
    assert parsed(SUITE).project.repo == "/suites/code"


@pytest.mark.parametrize("url", ["https://example.org/a/b", "git@example.org:a/b.git"])
def test_a_repository_url_stays_as_written(url):
    assert parsed(SUITE.replace("../code", url)).project.repo == url


@pytest.mark.parametrize(
    ("written", "mistake", "message"),
    [
        (
            "concurrency",
            "concurency",
            'scenarios.chat.workload: unknown key "concurency" (did you mean "concurrency"?)',
        ),
        ("[scenarios.chat]", "[scenario.chat]", 'did you mean "scenarios"?'),
        ('"command"\n', '"comand"\n', 'targets.mine.kind: unknown value "comand" (did you mean'),
        ('kind = "command"', "", 'targets.mine: the key "kind" is required'),
        ('subject = "mine"', 'subject = "min"', 'subject: unknown target "min" (did you mean'),
        ("concurrency = 4", "concurrency = 0", "concurrency: must be greater than or equal to 1"),
        ("concurrency = 4", 'concurrency = "4"', "must be a whole number without quotes"),
        ("concurrency = 4", "concurrency = 4\nrate = 2", "not both"),
        ("concurrency = 4", "concurrency = []", "must make 1 to 200 combinations"),
        ('subject = "mine"', 'subject = "mine"\nwatch = ["ttft_p90"]', 'mean "ttft_p90_ms"?'),
        ('subject = "mine"', 'subject = "mine"\nmin_effect_pct = nan', "min_effect_pct"),
        ('subject = "mine"', 'subject = "mine"\nmax_overhead_pct = 5', 'needs a "reference"'),
        ("{port}", "{prot}", 'unknown placeholder "prot" (did you mean "port"?)'),
        ("{port}", "{redis.port}", 'unknown placeholder "redis.port"'),
        ("{port}", "'{port}", "check its quotes"),
        ("{port}", "{port} {model}", 'the key "model" is required'),
        ("command =", 'args = "{model}"\ncommand =', 'the key "model" is required'),
        ("{port}", "\\u0000", "NUL"),
        ('kind = "command"', 'kind = "command"\npython = 3.10', "python: must be text in quotes"),
        ('kind = "command"', 'extends = "mine"', "goes in a circle (mine -> mine)"),
        ('name = "mine"', 'name = "../mine"', "project.name: must be up to 64 letters"),
        ('name = "mine"', "name = \u201cmine\u201d", "curly quotes"),
        ('name = "mine"', 'name = "mine"\nnotify = "a@b.org\\nBcc: c@d.org"', "project.notify"),
        ("concurrency = 4", "x = " + "[" * 5000 + "]" * 5000, "nested too deeply"),
        ("concurrency = 4", "x." * 5000 + "x = 1", "nested too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named_with_its_key_and_remedy(written, mistake, message):
    with pytest.raises(BadInput) as refusal:
        parsed(SUITE.replace(written, mistake, 1))
    assert str(refusal.value).startswith("perfci.toml: ")
    assert message in str(refusal.value)


def test_the_flag_that_stops_every_ray_process_is_refused():
    text = '[targets.l]\nkind="llumnix"\nargs="--launch-ray"\n[scenarios.s]\nsubject="l"\nmodel="m"'
    with pytest.raises(BadInput, match="stops every Ray process"):
        parsed(text)


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + SUITE.encode(),
        SUITE.replace("\n", "\r\n\r\n").encode(),
        SUITE.encode("utf-16"),
        SUITE.replace('kind = "command"', 'Kind = "COMMAND"').encode(),
    ],
    ids=["bom", "crlf", "utf-16", "case"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, saved):
    (tmp_path / "perfci.toml").write_bytes(saved)
    assert read_suite(tmp_path) == parse_suite(SUITE, "clean", tmp_path)


def test_a_variant_keeps_its_parents_keys_and_adds_to_args_and_env():
    variants = """
    [targets.plain]
    extends = "mine"
    args = "--a"
    env = { A = 1, B = "1" }
    [targets.spmd]
    extends = "plain"
    args = "--b"
    env = { B = "2" }
    """
    variant = parsed(SUITE + variants).targets["spmd"]
    assert variant.command == "{python} server.py --port {port}"
    assert (variant.args, variant.env) == ("--a --b", {"A": "1", "B": "2"})


def test_a_sweep_expands_into_ordinary_scenarios():
    text = SUITE.replace("= 4", "= [4, 16]").replace('t = "mine"', 't = "mine"\ninstances = [1, 5]')
    shapes = {
        name: (each.instances, each.workload.concurrency)
        for name, each in parsed(text).scenarios.items()
    }
    assert shapes == {
        "chat-x1-c4": (1, 4),
        "chat-x1-c16": (1, 16),
        "chat-x5-c4": (5, 4),
        "chat-x5-c16": (5, 16),
    }


def test_only_what_shapes_a_measurement_starts_a_new_series():
    stricter = SUITE.replace('t = "mine"', 't = "mine"\nrounds = 9\nmin_effect_pct = 1')
    assert fingerprint_of(stricter) == fingerprint_of(SUITE)
    assert fingerprint_of(SUITE.replace("= 4", "= 5")) != fingerprint_of(SUITE)
    assert fingerprint_of(SUITE.replace("{port}", "{port} --fast")) != fingerprint_of(SUITE)


def test_values_stay_single_words_and_engine_args_spread():
    values = {"model": "a b; rm $HOME {port}", "engine_args": "--x '1 2'", "port": "1"}
    line = """serve {model} {engine_args} --json '{"a": 1}'"""
    expected = ["serve", "a b; rm $HOME {port}", "--x", "1 2", "--json", '{"a": 1}']
    assert fill_line(line, values) == expected


def test_the_shipped_examples_are_valid():
    incident = read_suite(FIXTURES / "llumnix-incident.toml")
    assert [each.instances for each in incident.scenarios.values()] == [1, 5, 1, 1]
    assert incident.stand_in_for(incident.scenarios["qwen2-7b-x5"]).name == "simulated"
    assert incident.targets["vllm-spmd"].installed_by == "llumnix"
    gateway = read_suite(FIXTURES / "llumnix-gateway.toml").targets["llumnix"]
    assert [process.name for process in gateway.processes] == ["redis", "discovery", "scheduler"]
    assert read_suite(FIXTURES / "vllm-router.toml").scenarios["chat"].reference == "vllm"
    assert read_suite(FIXTURES / "dynamo.toml").targets["vllm"].installed_by == "dynamo"
    assert read_suite(FIXTURES / "cpu.toml").scenarios["smollm2"].gpus_per_instance == 0


VALUES = ["1", "-1", "1.5", "true", '""', '"x"', "[]", "[[1]]", "[{}]", "{}", "{ a = [] }", "inf"]
KEYS = ["kind", "env", "extends", "install", "repo", "subject", "workload", "instances", "on"]


@given(st.integers(0, 14), st.sampled_from(KEYS), st.sampled_from(VALUES), st.booleans())
def test_any_line_gives_a_suite_or_a_message(index, key, value, replaces):
    lines = SUITE.splitlines()
    lines[index : index + replaces] = [f"{key} = {value}"]
    try:
        outcome = parsed("\n".join(lines))
    except BadInput as refusal:
        outcome = str(refusal)
    assert outcome.startswith("perfci.toml: ") if isinstance(outcome, str) else outcome.scenarios


def test_a_line_pasted_from_a_shell_may_continue_after_a_backslash():
    text = SUITE.replace('"{python} server.py --port {port}"', "'''serve \\\n  --fast'''")
    assert fill_line(parsed(text).targets["mine"].command, {}) == ["serve", "--fast"]


def test_interpreters_beside_the_suite_are_found_from_any_folder(tmp_path):
    (tmp_path / "venv/bin").mkdir(parents=True)
    (tmp_path / "venv/bin/python").touch(mode=0o755)

    def target_with(line):
        text = SUITE.replace("[targets.mine]", f"[targets.mine]\n{line}")
        return parse_suite(text, "perfci.toml", tmp_path).targets["mine"]

    assert target_with('interpreter = "venv"').interpreter == f"{tmp_path}/venv"
    assert target_with('interpreter = "python3"').interpreter == "python3"
    assert target_with('python = "./venv/bin/python"').python == f"{tmp_path}/venv/bin/python"


def test_a_revision_of_no_repository_is_refused():
    text = "[targets.mine]\nrev = 'v1'" + SUITE.partition("[targets.mine]")[2]
    with pytest.raises(BadInput, match=r"targets\.mine\.rev: needs a repository"):
        parsed(text)


def test_a_suite_pasted_with_its_code_fence_is_told_so():
    with pytest.raises(BadInput, match="Remove the ``` lines"):
        parsed(f"```toml\n{SUITE}\n```\n")
