"""Files as people save them, and files that cannot be read."""

import csv
import io
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfci.errors import BadInput
from perfci.formats import export
from perfci.formats.placing import Place, placed
from perfci.formats.reader import read_file, read_results
from perfci.formats.result import BenchmarkResult

FIXTURES = sorted((Path(__file__).parents[3] / "fixtures" / "results").iterdir())


def figures(text):
    return [result.metrics for result in read_results(text, "given.csv")]


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_encodings_and_line_ends_change_nothing(fixture, encoding, tmp_path):
    saved = tmp_path / "saved"
    saved.write_bytes(fixture.read_text().replace("\n", "\r\n").encode(encoding))
    assert [r.metrics for r in read_file(saved)] == [r.metrics for r in read_file(fixture)]


@pytest.mark.parametrize(
    "text",
    [
        "commit,ttft_mean_ms,output_tokens_per_s\nabc,12.5,1234\n",
        "[Runs, May]\n\nCommit;Mean TTFT (ms);Output throughput\nabc;12,5;1.234\n;;\nSum;1;1",
        'sha\tmean_ttft_s\toutput_throughput\nabc\t0.0125\t"1,234"\n',
        "commit,ttft_mean_ms,output_tokens_per_s\n,ms,tokens/s\nabc,0.0125 s,1 234\n",
        "commit;ttft_mean_ms;output_tokens_per_s\nabc;12,500;1234\n",
        "commit,ttft_mean_ms,output_tokens_per_s,e2e_p99_ms,itl_p99_ms\nabc,12.5,1234,Infinity,[N/A]",
    ],
)
def test_spreadsheets_read_alike(text):
    assert figures(text) == [{"ttft_mean_ms": 12.5, "output_tokens_per_s": 1234}]


def test_a_metric_column_and_a_value_column_are_read_too():
    text = "commit,metric,value\nabc,ttft_mean_ms,12.5\nabc,tpot_p50_ms,3\n"
    assert figures(text) == [{"ttft_mean_ms": 12.5}, {"tpot_p50_ms": 3}]


def test_columns_that_are_not_read_are_named():
    (result,) = read_results("commit,ttft_mean_ms,tpot\nabc,1,2\n", "given.csv")
    assert result.notes == ("Columns not read: tpot.",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "an empty file. Supported: vLLM"),
        ("Dear all,\nit is slow.", "text that starts 'Dear all,'. Supported"),
        ('{"name": "x"}', "JSON with the keys 'name'. Supported"),
        ("[" * 100_000, "nested"),
        ('{"mean_ttft_ms": "fast"}', 'mean_ttft_ms: "fast" is not a number'),
        ("commit,ttft_mean_ms\nabc,-4\n", "line 2: ttft_mean_ms cannot be -4"),
        ("commit,ttft_mean_ms\nabc,quick\n", "line 2: ttft_mean_ms: 'quick' is not a number"),
        ('commit,ttft_mean_ms\nabc,"1,234"\n', "may be 1.234 or 1234"),
        ("commit,ttft_mean_ms\nabc,12,5\n", "line 2: more cells"),
        ("commit,ttft_mean_ms,Mean TTFT (ms)\nabc,1,2\n", "both ttft_mean_ms"),
        ("commit,gpu_util\nabc,10\ndef,90\n", "Supported"),
        ("commit,role,ttft_mean_ms\nabc,boss,1\n", "line 2: role"),
        ('{"perfci_export": 1, "results": [{"metrics": {}, "notes": ["\\ud800"]}]}', "notes"),
        ('{"perfci_export": 2}', "newer perfci"),
    ],
    ids=lambda text: text[:30],
)
def test_a_refusal_names_the_file_and_what_is_wrong(text, message):
    with pytest.raises(BadInput, match=r"^given\.csv") as refusal:
        figures(text)
    assert message in str(refusal.value)


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
@given(data=st.data())
def test_damage_gives_results_or_a_refusal_and_never_a_crash(fixture, data):
    text = fixture.read_text()
    start = data.draw(st.integers(0, len(text)))
    end = data.draw(st.integers(start, min(len(text), start + 40)))
    inserted = data.draw(st.text('0123456789.,;e-"[]{}:\n\t% ', max_size=6))
    try:
        results = read_results(text[:start] + inserted + text[end:], "given")
    except BadInput:
        return
    assert all(value >= 0 for result in results for value in result.metrics.values())


@pytest.mark.parametrize("write", [export.as_csv, export.as_json])
@pytest.mark.parametrize(
    "name", ["=1+1", "+1", "-2+3", "@SUM(A1)", "'=x", 'a;=b,"c"', "#1", "total"]
)
def test_an_export_reads_back_and_carries_no_formula(write, name):
    result = BenchmarkResult(
        **{"format": "perfci-json", "commit": "a" * 40, "fingerprint": "0f", "role": "overhead"},
        **{"scenario": name, "testbed": name, "simulated": name},
        metrics={"ttft_mean_ms": -1.234, "tpot_p50_ms": 0.0},
        rounds={"ttft_mean_ms": [-1.234, 1e-7]},
    )
    text = "".join(write([result]))
    (back,) = read_results(text, "export")
    assert replace(back, format=result.format, source="", blank=()) == result
    if write is export.as_csv:
        cells = [cell for row in csv.reader(io.StringIO(text)) for cell in row]
        assert [cell for cell in cells if cell.startswith(tuple("=+-@"))] == ["-1.234"]


def scenarios(workloads, place):
    results = [
        BenchmarkResult(format="vllm-json" if load else "nvidia-smi-csv", metrics={}, workload=load)
        for load in workloads
    ]
    once = placed(results, place)
    assert [each.scenario for each in placed(once, Place())] == [each.scenario for each in once]
    return [each.scenario for each in once]


def test_unlike_workloads_never_share_a_scenario():
    assert scenarios(["rate=1", "rate=2"], Place()) == ["rate=1", "rate=2"]
    assert scenarios(["rate=1", "rate=2"], Place(scenario="a")) == ["a rate=1", "a rate=2"]
    assert scenarios(["rate=1", "rate=1"], Place(scenario="a")) == ["a", "a"]


def test_a_gpu_log_joins_the_one_benchmark_beside_it():
    assert scenarios(["", "rate=1"], Place()) == ["rate=1", "rate=1"]
