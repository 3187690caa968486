"""Parameter sweeps, tables the wrong way round, and figures that contradict each other."""

import csv
import io
import json

import pytest

from perfci.errors import BadInput
from perfci.formats import result
from perfci.formats.placing import Place, placed
from perfci.formats.reader import read_file, read_results


def sweep(name, values):
    """Two runs of each value, whose measured figures all differ."""
    return [
        {
            **{"date": f"20260101-00000{run}", "model_id": "org/m", "num_prompts": 8},
            **{"completed": 8, "duration": 1.5 + run, "mean_ttft_ms": 100 * index + run + 1},
            **{"std_ttft_ms": run, "spec_decode_num_drafts": run, "ttfts": [run]},
            **{"run_number": run, name: value},
        }
        for index, value in enumerate(values)
        for run in (0, 1)
    ]


def as_csv(documents):
    text = io.StringIO()
    writer = csv.DictWriter(text, ["", *documents[0]])
    writer.writeheader()
    writer.writerows({"": index, **each} for index, each in enumerate(documents))
    return text.getvalue()


def as_retitled_csv(documents):
    header, rows = as_csv(documents).split("\n", 1)
    return header.replace("_", " ").upper() + "\n" + rows


@pytest.mark.parametrize("write", [json.dumps, as_csv, as_retitled_csv])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("max_num_batched_tokens", [1024, 2048]),
        ("gpu-memory-utilization", [0.8, 0.9]),
        ("enforce_eager", [True, False]),
        ("kv_cache_dtype", ["auto", "fp8"]),
        ("speculative_config", [{"method": "ngram"}, {"method": "eagle"}]),
        ("cudagraph_capture_sizes", [[1, 2], [1, 2, 4]]),
        ("num_prompts", [8, 16]),
    ],
)
def test_each_swept_value_is_a_scenario_and_its_runs_are_rounds(write, name, values):
    results = placed(read_results(write(sweep(name, values)), "given"), Place(commit="a"))
    first, second, third, fourth = (each.scenario for each in results)
    assert first == second != third == fourth


def test_a_real_sweep(shared):
    files = sorted((shared / "cases" / "imports").glob("sweep-*.json"))
    results = placed([each for file in files for each in read_file(file)], Place())
    assert [(each.scenario.split()[-1], each.metrics["ttft_mean_ms"]) for each in results[::2]] == [
        ("max_num_seqs=4", 120),
        ("max_num_seqs=8", 40),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "Metric,a,b\nMean TTFT (ms),11.2,15\nOutput token throughput (tok/s),85.3,61\n",
        "commit;a1b2c3d;b2c3d4e\nttft_mean_ms;11,2;15\n",
        "ttft_mean_ms,n/a,15\ntpot_p50_ms,3,4\n",
    ],
)
def test_a_table_with_its_metrics_in_rows_is_refused_as_such(text):
    with pytest.raises(BadInput, match="metrics in rows"):
        read_results(text, "given.csv")


@pytest.mark.parametrize(("tpot_s", "is_noted"), [(0.01, True), (0.021, False), (0.04, True)])
def test_a_tpot_that_its_own_latencies_contradict_is_noted(tpot_s, is_noted):
    means = {"time_to_first_token": 0.2, "request_latency": 2.2, "time_per_output_token": tpot_s}
    latency = {name: {"mean": value} for name, value in means.items()}
    successes = {"count": 9, "latency": latency, "output_len": {"mean": 101}}
    [read] = read_results(json.dumps({"load_summary": {}, "successes": successes}), "given")
    assert read.metrics["tpot_mean_ms"] == 1000 * tpot_s
    assert any("output lengths give 20 ms" in note for note in read.notes) == is_noted


def test_too_many_results_are_refused_before_the_rest_is_read(monkeypatch):
    monkeypatch.setattr(result, "MAX_RESULTS", 3)
    with pytest.raises(BadInput, match="result 4: one import takes 3 results"):
        read_results('{"mean_ttft_ms": 5}\n' * 5 + "{broken", "given")
