"""Whatever a worker reads, from a file or a server, gives a value or a stated failure."""

import json
import math
from itertools import pairwise

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from perfci.diagnose.engines.engine import EngineMetric
from perfci.suite.model import Target
from perfci.suite.workload import Workload
from tests.support.damage import any_bytes, any_text, damaged_value, or_refused
from workers.environments.requirements import requirements_of
from workers.load.counting import CutShort, tokens_of
from workers.load.datasets import read_rows
from workers.load.protocols import STREAMS
from workers.load.protocols.stream import BrokenStream
from workers.load.records import Reply, Request
from workers.placement.local import MAX_GPU_INDEX, parse_gpus
from workers.probes.engine import engine_metrics, parse_scrape

pytestmark = pytest.mark.slow

REQUIREMENTS = "numpy>=2 # why\n-r more.txt\n-c more.txt\n-e .[vllm]\ntoy @ file:./toy\n./toy\n"
SCRAPE = """# TYPE vllm:num_requests_waiting gauge
vllm:num_requests_waiting{model_name="a"} 3.0
vllm:num_preemptions_total{model_name="a"} 1.0
vllm:prefix_cache_hits_total 20.0
vllm:prefix_cache_queries_total 80.0
vllm:gpu_prefix_cache_hit_rate 0.25
"""
TURNS = [{"from": who, "value": "one two three four five"} for who in ("human", "gpt")]
DATA_SETS = [
    json.dumps([{"conversations": TURNS}] * 2),
    '[{"timestamp": 0, "input_length": 9, "output_length": 4, "hash_ids": [1, 2]}]',
    '{"prompt": "say this", "output_tokens": 4, "timestamp": 5}\n' * 2,
]
USAGE = {"choices": [], "usage": {"completion_tokens": 2}}
MESSAGES = {
    "openai-completions": [
        {"choices": [{"text": " a"}], "usage": {"completion_tokens": 1}},
        {"choices": [{"text": " b", "finish_reason": "length"}]},
        USAGE,
    ],
    "openai-chat": [
        {"choices": [{"delta": {"role": "assistant", "content": " a"}}]},
        {"choices": [{"delta": {"tool_calls": [{"function": {"name": "b"}}]}}]},
        USAGE,
    ],
    "generate": [{"text": ["say a"]}, {"text": ["say a b"]}],
}


@given(any_text("0-4,6", "none"))
def test_any_gpu_list_gives_ordered_indices(text):
    with or_refused("--gpus"):
        gpus = parse_gpus(text)
        assert all(a < b for a, b in pairwise([-1, *gpus, MAX_GPU_INDEX + 1]))


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 3)), min_size=1))
def test_gpu_ranges_name_all_that_they_span(spans):
    text = ", ".join(f"{first}-{first + more}" if more else str(first) for first, more in spans)
    assert {*parse_gpus(text)} == {first + n for first, more in spans for n in range(more + 1)}


@given(data=any_bytes(REQUIREMENTS))
@example(data=b"./" + b"a" * 300)
def test_any_requirements_give_lines_and_packages_that_exist(tmp_path_factory, data):
    checkout = tmp_path_factory.mktemp("checkout")
    (checkout / "toy").mkdir()
    (checkout / "more.txt").write_text("scipy\n")
    (checkout / "given.txt").write_bytes(data)
    with or_refused():
        # Confined, so that no line can make it read outside the checkout.
        target = Target(kind="vllm", install=("-r given.txt",))
        found = requirements_of(target, checkout, confined=True)
        assert all(package.path.exists() for package in found.local)
        assert all(line and "\n" not in line for line in (*found.lines, *found.constraints))


@given(st.lists(any_text(SCRAPE) | st.just(SCRAPE), min_size=2, max_size=4))
@example([SCRAPE, SCRAPE.replace("3.0", "1e308"), SCRAPE.replace("3.0", "1e308"), ""])
@example([SCRAPE, SCRAPE.replace("1.0", "0.0")])
def test_any_scrapes_give_figures_that_a_trial_can_hold(texts):
    metrics = engine_metrics([parse_scrape(text) for text in texts])
    assert all(math.isfinite(value) and value >= 0 for value in metrics.values())
    assert metrics.get("prefix_hit_pct", 0) <= 100


@given(st.lists(st.floats(0, 1e12), min_size=1), st.text(st.characters(codec="utf-8"), max_size=9))
def test_a_scrape_reads_back_whatever_its_labels_hold(values, label):
    lines = [f"vllm:num_requests_waiting{{name={json.dumps(label)}}} {each}\n" for each in values]
    assert parse_scrape("".join(lines)) == {EngineMetric.WAITING_REQUESTS: values}


@given(data=any_bytes(*DATA_SETS))
def test_any_data_set_gives_requests_that_can_be_sent(tmp_path_factory, data):
    path = tmp_path_factory.mktemp("data") / "given"
    path.write_bytes(data)
    with or_refused("given"):
        for row in read_rows(path, 10, None)[0]:
            assert row.prompt_tokens > 0
            assert row.prompt is None or row.prompt.encode()
            assert math.isfinite(row.time_s or 0)


def body_of(protocol, messages):
    form = "{}\0" if protocol == "generate" else "data: {}\n\n"
    listed = messages if isinstance(messages, list) else [messages]
    return "".join(form.format(json.dumps(message)) for message in listed)


def outcome_of(protocol, pieces):
    stream = STREAMS[protocol](Request(0, "say", 2), Workload())
    try:
        for piece in pieces:
            stream.feed(piece, 1.0)
        return tokens_of(Reply(0, 2, 0, 0, 0, stream.finish()), None).count
    except (BrokenStream, CutShort) as error:
        # It goes into a trial, and from there into the database.
        assert str(error).isprintable()  # noqa: PT017
        return None


@pytest.mark.parametrize("protocol", MESSAGES)
@given(data=st.data())
def test_any_stream_gives_tokens_or_a_failure_wherever_its_reads_end(protocol, data):
    valid = body_of(protocol, MESSAGES[protocol])
    assert outcome_of(protocol, [valid.encode()]) == 2
    harmed = damaged_value(MESSAGES[protocol]).map(lambda each: body_of(protocol, each).encode())
    body = data.draw(harmed if data.draw(st.booleans()) else any_bytes(valid))
    cuts = [0, *sorted(data.draw(st.sets(st.integers(0, len(body)), max_size=4))), len(body)]
    pieces = [body[start:end] for start, end in pairwise(cuts) if start < end]
    assert outcome_of(protocol, pieces) == outcome_of(protocol, [body]) != 0


def test_a_trace_that_pandas_saved_keeps_its_blocks(tmp_path):
    (tmp_path / "trace").write_text('{"input_length": 9.0, "hash_ids": [1.0, 2.0]}')
    assert repr(read_rows(tmp_path / "trace", 1, None)[0][0].blocks) == "(1, 2)"
