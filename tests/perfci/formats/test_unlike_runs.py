"""Unlike runs never become rounds of one point, and like ones keep their series."""

import json

import pytest

from perfci.formats.placing import Place, placed
from perfci.formats.reader import read_results
from perfci.formats.settings import split_unlike_runs

VLLM = {"model_id": "org/m", "completed": 10, "mean_ttft_ms": 5}


def imported(*documents, **place):
    text = "\n".join(map(json.dumps, documents))
    return placed(read_results(text, "given"), Place(**{"commit": "a"} | place))


def names(results):
    return [result.scenario for result in results]


def guidellm(cap):
    config = {
        "strategy": {"type_": "throughput", "max_concurrency": cap},
        "backend": {"model": "m"},
    }
    metrics = {"request_latency": {"successful": {"mean": 1}}}
    return {"benchmarks": [{"config": config, "metrics": metrics}]}


def aiperf(concurrency):
    phases = [
        {"name": "ramp", "exclude_from_results": True, "concurrency": 3},
        {"name": "main", "concurrency": concurrency},
    ]
    config = {"models": {"items": [{"name": "org/m"}]}, "phases": phases}
    return {"request_latency": {"unit": "ms", "avg": 7}, "input_config": config}


def sglang(length, dataset="random"):
    return VLLM | {"dataset_name": dataset, "random_input_len": length}


@pytest.mark.parametrize(
    ("documents", "expected"),
    [
        (
            [VLLM | {"lb": "a"}, VLLM | {"lb": "b"}, VLLM | {"lb": "a"}],
            ["m lb=a", "m lb=b", "m lb=a"],
        ),
        ([VLLM, VLLM | {"label": "fp8"}], ["m", "m label=fp8"]),
        ([sglang(64), sglang(70)], ["m random_input_len=64", "m random_input_len=70"]),
        (
            [VLLM | {"total_input_tokens": total} for total in (1000, 1100, 40_000)],
            ["m mean_input_len=100", "m mean_input_len=100", "m mean_input_len=4000"],
        ),
        ([guidellm(4), guidellm(32)], ["m max_concurrency=4", "m max_concurrency=32"]),
        ([aiperf(4), aiperf(32)], ["m concurrency=4", "m concurrency=32"]),
    ],
)
def test_unlike_runs_get_a_scenario_each(documents, expected):
    results = imported(*documents)
    assert names(results) == expected
    assert placed(results, Place()) == results


@pytest.mark.parametrize(
    "documents",
    [
        [guidellm(4)],
        [VLLM | {"lb": "a"}] * 2,
        [VLLM | {"date": f"2026010{n}-120000", "run_id": f"r{n}", "seed": f"{n}"} for n in (1, 2)],
        [VLLM | {"commit": commit, "version": commit} for commit in ("v1", "v2")],
        [sglang(64, "sharegpt"), sglang(70, "sharegpt")],
    ],
)
def test_like_runs_keep_the_name_of_their_model_and_load(documents):
    assert set(names(imported(*documents))) == {"m"}


def test_a_later_import_finds_the_series_of_its_kind():
    stored = imported(VLLM | {"lb": "a"}, VLLM | {"lb": "b"})
    assert names(split_unlike_runs(imported(VLLM | {"lb": "b"}, commit="b"), stored)) == ["m lb=b"]


def test_a_series_keeps_its_name_when_another_kind_of_run_arrives():
    later = imported(guidellm(32), guidellm(4), commit="b")
    assert names(split_unlike_runs(later, imported(guidellm(4)))) == ["m max_concurrency=32", "m"]


def test_a_subject_and_its_reference_may_differ_in_their_labels():
    reference = imported(VLLM | {"lb": "none"}, role="reference")
    assert names(split_unlike_runs(imported(VLLM | {"lb": "a"}), reference)) == ["m"]


def test_long_labels_still_give_names_of_their_own():
    one, other = names(imported(*(VLLM | {"a": "x" * 199 + end} for end in "12")))
    assert one != other
    assert len(one) == 200
