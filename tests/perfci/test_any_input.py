"""Whatever a reader is given, it gives a value that can be used, or says what is wrong."""

import gzip
import json
import math
import unicodedata
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from perfci.diagnose.diagnosis import diagnose
from perfci.diagnose.evidence import Evidence, evidence_in_files
from perfci.diagnose.html import render_page
from perfci.diagnose.settings import logged_settings
from perfci.diagnose.stacks.profile import read_stacks
from perfci.diagnose.traces.reading import read_trace
from perfci.errors import BadInput
from perfci.formats import export
from perfci.formats.reader import read_file, read_results
from perfci.formats.result import BenchmarkResult, fields_of, validated
from perfci.formats.series import read_series
from perfci.metrics import METRICS
from perfci.suite.fingerprint import fingerprint
from perfci.suite.model import Suite
from perfci.suite.reader import read_suite
from perfci.wire.diagnosis import Diagnosis
from perfci.wire.results import Command
from tests.support import profiles
from tests.support.damage import any_bytes, any_text, or_refused

pytestmark = pytest.mark.slow

FIXTURES = Path(__file__).parents[2] / "fixtures"

SUITES = [path.read_text() for path in sorted(FIXTURES.glob("*.toml"))]
SUITES.append("""
project = { name = "a", repo = "~/a", notify = "a@example.org", paths = ["src/*"], poll_s = 1 }
[targets.a]
kind = "command"
command = ["serve", "{port}"]
interpreter = "env"
env = { A = 1 }
[targets.b]
extends = "a"
python = "./python"
[scenarios.c]
subject = "b"
model = "../model"
instances = [1, 2]
min_effect_pct = { default = 2 }
workload = { rate = [0.5, 2], dataset = "data/rows.json" }
""")

SPREAD = {"successful": {"mean": 2, "median": 1, "percentiles": {"p90": 4, "p99": 6}}}
EXPORTED = BenchmarkResult(
    format="perfci-json", commit="a", metrics={"itl_p50_ms": 2}, rounds={"itl_p50_ms": [1, 3]}
)
RESULTS = {
    **{path.name: path.read_text() for path in sorted((FIXTURES / "results").iterdir())},
    "export.json": "".join(export.as_json([EXPORTED])),
    "export.csv": "".join(export.as_csv([EXPORTED])),
    "long.csv": "commit,metric,value,unit\nabc,ttft_mean_ms,12.5,ms\nabc,tpot_p50_ms,3,ms\n",
    "sglang.jsonl": '{"request_rate": 4, "total_output_tokens_retokenized": 9, "completed": 3, '
    '"output_throughput": 90.5, "mean_ttft_ms": 12.0}\n',
    "guidellm.json": json.dumps(
        {
            "benchmarks": [
                {
                    "config": {"profile": {"kind": "sweep"}, "strategy": {"rate": 4}},
                    "metrics": {
                        "request_totals": {"successful": 9, "errored": 1},
                        **dict.fromkeys(["request_latency", "output_tokens_per_second"], SPREAD),
                    },
                }
            ]
        }
    ),
    "aiperf.json": '{"request_latency": {"unit": "ms", "avg": 900}, "request_count": {"avg": 6}, '
    '"inter_token_latency": {"unit": "ns", "avg": 8, "p99": 9}, "error_request_count": {"avg": 2}, '
    '"input_config": {"model_names": ["m"], "perf_analyzer": {"stimulus": {"concurrency": 4}}}}',
    "llumnix.json": '[{"qps": 2.0, "request_latencies": [1, 2], "prefill_token_latencies": [9, 8], '
    '"decode_token_latencies": [0, 30], "all_decode_token_latencies": [30, 40]}]',
    "llumnix.log": "backend vLLM dur_s 10.0 tokens_per_s 150.00 qps 0.3\n"
    "successful_responses 3 prompt_token_count 1000 response_token_count 500\n"
    "median_token_latency=0.04, median_e2e_latency=2.5, median_inference_latency=0.0\n",
    "dmon.txt": "# gpu sm mem fb\n# Idx % % MB\n0 70 5 900\n0 - - 950\n",
}

FOLDED = (
    'process 7:"python -m api";thread (8): main [97% CPU over 8.00 s];'
    "step (vllm/engine.py:12);execute (vllm/worker.py:3) 600\n"
    'process 7:"python -m api";thread (9): idle;wait (threading.py:320) 200\n'
)
SPEEDSCOPE = {
    "shared": {"frames": [{"name": n, "file": "a.py", "line": 3} for n in ("step", "execute")]},
    "profiles": [
        {"name": 'Thread 8 "a"', "unit": "seconds", "samples": [[0, 1], [0]], "weights": [3, 0.01]}
    ],
}
PROFILES = {
    "folded": FOLDED,
    "speedscope": json.dumps(SPEEDSCOPE),
    "trace": profiles.trace(profiles.engine_events(2, synchronous=True)),
}
LOG = """Initializing an LLM engine (v0.6.3) with config: model='a', enforce_eager=False, \
num_scheduler_steps=8, use_async_output_proc=True, sizes=[1, 2], more=Config(level=3)
WARNING Async output processing can not be enabled with ray spmd. Disabling it.
WARNING Sequence group 7 is preempted by PreemptionMode.RECOMPUTE total_num_cumulative_preemption=51
INFO Prefix cache hit rate: GPU: 45.50%, CPU: 0.00%
INFO Using Flash Attention backend. # GPU blocks: 2790, # CPU blocks: 2048
"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def save(data, name="given"):
        (folder / name).write_bytes(data)
        return folder / name

    return save


@given(data=any_bytes(*SUITES))
@example(data=SUITES[-1].replace("~/a", "a" * 300).encode())
def test_a_suite_that_is_accepted_is_the_same_once_stored(saved, data):
    with or_refused("given"):
        suite = read_suite(saved(data))
        stored = Suite.model_validate_json(suite.model_dump_json())
        assert stored == suite
        for name, scenario in suite.scenarios.items():
            measured = fingerprint(stored.scenarios[name], stored.targets)
            assert fingerprint(scenario, suite.targets) == measured


@given(
    data=any_bytes('{"id": "a", "values": [1.5, null, "2"]}', '[{"id": 1, "values": [3]}]\n' * 2)
)
def test_a_series_holds_only_numbers_and_gaps(saved, data):
    with or_refused("given"):
        for series in read_series(saved(data)):
            assert {type(value) for value in series.values} <= {float, type(None)}


@given(st.lists(st.tuples(st.text(), st.lists(st.none() | st.floats(allow_nan=False))), min_size=1))
def test_series_read_back_as_they_were_written(saved, written):
    text = "\n".join(json.dumps({"id": name, "values": values}) for name, values in written)
    assert [(each.id, list(each.values)) for each in read_series(saved(text.encode()))] == written


@pytest.mark.parametrize("name", RESULTS)
def test_each_sample_is_valid_before_it_is_damaged(name):
    assert read_results(RESULTS[name], name)[0].metrics


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", RESULTS)
@given(data=st.data())
def test_a_result_that_is_accepted_can_be_stored(saved, name, data):
    with or_refused("given"):
        for result in read_file(saved(data.draw(any_bytes(RESULTS[name])))):
            assert all(map(math.isfinite, result.metrics.values()))
            assert validated(json.loads(json.dumps(fields_of(result))), "") == result


words = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=20).map(
    # As the reader does, for the names that macOS saves in pieces.
    lambda text: unicodedata.normalize("NFC", text)
)
figures = st.floats(-1e15, 1e15)


@pytest.mark.parametrize("write", [export.as_csv, export.as_json])
@given(words, words, st.dictionaries(st.sampled_from(list(METRICS)), figures, min_size=1))
def test_any_export_reads_back(write, scenario, testbed, metrics):
    place = {"commit": "a" * 40, "scenario": scenario, "testbed": testbed, "role": "overhead"}
    rounds = {name: [value, 0] for name, value in metrics.items()}
    result = BenchmarkResult(format="", fingerprint="0f", metrics=metrics, rounds=rounds, **place)
    (back,) = read_results("".join(write([result])), "export")
    assert replace(back, format="", source="", blank=()) == result


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", PROFILES)
@given(data=st.data(), pack=st.sampled_from([bytes, bytes, gzip.compress]), is_head=st.booleans())
def test_a_profile_that_is_accepted_can_be_diagnosed_and_shown(saved, kind, data, pack, is_head):
    damaged = saved(pack(data.draw(any_bytes(PROFILES[kind]))))
    whole = saved(PROFILES[kind].encode(), "whole")
    with or_refused("given"):
        pair = (whole, damaged) if is_head else (damaged, whole)
        diagnosis = diagnose(*evidence_in_files(*pair), strict=True)
        assert Diagnosis.model_validate_json(diagnosis.model_dump_json()) == diagnosis
        assert render_page(diagnosis, "base", "head").encode()


def test_half_a_character_in_a_trace_is_replaced(saved):
    events = [profiles.event("cpu_op", "a\ud800", 0, 5, thread="b\ud800")]
    trace = read_trace(saved(profiles.trace(events).encode()))
    assert (trace.frames[-1].name, trace.timelines[0].id) == ("a?", "b?")


@pytest.mark.filterwarnings("error")
def test_figures_too_large_to_add_up_are_refused():
    with pytest.raises(BadInput, match="cannot be"):
        read_results(RESULTS["llumnix.json"].replace("[1, 2]", "[1e308, 1e308]"), "given")


calls = st.lists(st.text("abc_XYZé", min_size=1, max_size=9), min_size=1, max_size=5).map(tuple)


@given(st.dictionaries(calls, st.integers(1, 10**9), min_size=1))
def test_stacks_read_back_as_they_were_written(saved, written):
    text = profiles.folded({" > ".join(stack): count for stack, count in written.items()})
    # With its mark: a few bytes of random letters are too little to tell an encoding by.
    counts = read_stacks([saved(text.encode("utf-8-sig"))]).counts
    assert {tuple(frame.name for frame in each.stack): n for each, n in counts.items()} == written


@given(any_text(LOG), any_text("--num-scheduler-steps 8 --no-enforce-eager --max-num-seqs=4"))
def test_any_log_and_flags_give_a_diagnosis(log, flags):
    usual, other = Evidence(log=LOG), Evidence(log=log, commands=[Command(argv=flags.split())])
    for diagnosis in (diagnose(usual, other), diagnose(other, usual)):
        assert Diagnosis.model_validate_json(diagnosis.model_dump_json()) == diagnosis


# These letters spell none of the names that are left out on purpose, such as "url" and "key".
names = st.from_regex(r"[qxz_]{1,12}", fullmatch=True)


@given(st.dictionaries(names, st.none() | st.booleans() | st.integers() | st.floats() | names))
def test_logged_settings_read_back_as_vllm_prints_them(settings):
    config = ", ".join(f"{name}={value!r}" for name, value in settings.items())
    logged = logged_settings(f"Initializing an LLM engine (v0.6.3) with config: {config})")
    assert logged == {name: str(value) for name, value in settings.items()}
