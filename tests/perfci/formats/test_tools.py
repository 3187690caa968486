"""Each tool's file, as its source writes it."""

import json
from pathlib import Path

import pytest

from perfci.errors import BadInput
from perfci.formats.reader import read_file, read_results

FIXTURES = Path(__file__).parents[3] / "fixtures" / "results"
VLLM = json.loads((FIXTURES / "vllm.json").read_text())


def read(content, columns=""):
    text = content if isinstance(content, str) else json.dumps(content)
    return read_results(text, "given", columns)


def test_vllm_detailed_json_gives_its_summary_and_its_failures():
    (result,) = read_file(FIXTURES / "vllm.json")
    assert (result.format, result.workload) == ("vllm-json", "tiny concurrency=2")
    assert result.metrics == {
        **{"ttft_mean_ms": 120, "ttft_p50_ms": 110, "ttft_p99_ms": 149.2, "tpot_mean_ms": 20},
        **{"itl_mean_ms": 24, "e2e_mean_ms": 160, "output_tokens_per_s": 4.5},
        **{"requests_per_s": 1.5, "error_rate_pct": 25},
    }


@pytest.mark.parametrize("between", ["\n", ""])
def test_appended_json_gives_a_result_each(between):
    runs = [VLLM, VLLM | {"mean_ttft_ms": 200, "commit": "abc1234"}]
    results = read(between.join(map(json.dumps, runs)))
    assert [(r.metrics["ttft_mean_ms"], r.commit) for r in results] == [(120, ""), (200, "abc1234")]


def test_appended_json_that_was_cut_short_is_refused_whole():
    with pytest.raises(BadInput, match=r"line 2: not JSON .* at line 2, column .* cut short"):
        read(f"{json.dumps(VLLM)}\n{json.dumps(VLLM)[:300]}")


def test_sglang_is_known_whatever_its_backend_and_a_zero_latency_is_not_measured():
    (result,) = read(
        '{"backend": "vllm", "request_rate": Infinity, "total_output_tokens_retokenized": 0, '
        '"output_throughput": 90.5, "mean_ttft_ms": 0.0, "mean_e2e_latency_ms": 7, '
        '"mean_itl_ms": NaN}'
    )
    assert (result.format, result.workload) == ("sglang-jsonl", "")
    assert result.metrics == {"e2e_mean_ms": 7, "output_tokens_per_s": 90.5}
    assert "says 0: ttft_mean_ms" in result.notes[0]


@pytest.mark.parametrize(
    "prefix", ["", "2026-03-01T12:00:00Z \x1b[32m(job pid=7)\x1b[0m ", "[ci] "]
)
def test_the_printed_table_is_found_in_a_log(prefix):
    lines = (FIXTURES / "vllm.log").read_text().splitlines(keepends=True)
    (result,) = read("".join(prefix + line for line in lines))
    assert (result.format, result.workload) == ("vllm-console", "concurrency=8")
    assert result.metrics == {
        **{"ttft_mean_ms": 120.5, "ttft_p50_ms": 110.25, "tpot_mean_ms": 20.75},
        **{"output_tokens_per_s": 1200.25, "requests_per_s": 1.5, "error_rate_pct": 10},
    }


def test_a_printed_table_that_was_cut_short_is_refused():
    with pytest.raises(BadInput, match="cut short"):
        read((FIXTURES / "vllm.log").read_text().partition("0.75")[0])


def guidellm_benchmark(profile, rate):
    def spread(mean):
        own = {"mean": mean, "median": mean / 2, "percentiles": {"p90": mean * 2, "p99": mean * 3}}
        return {"successful": own, "total": {"mean": 999}}

    return {
        "config": {"profile": {"kind": profile}, "strategy": {"type_": "constant", "rate": rate}},
        "metrics": {
            "request_totals": {"successful": 9, "errored": 1, "incomplete": 5, "total": 15},
            "request_latency": spread(2),
            "inter_token_latency_ms": spread(10),
            "time_per_output_token_ms": spread(14),
            "output_tokens_per_second": spread(500),
        },
    }


def test_guidellm_inter_token_latency_is_tpot_and_its_seconds_become_milliseconds():
    (result,) = read({"benchmarks": [guidellm_benchmark("constant", 4)]})
    assert (result.format, result.workload) == ("guidellm-json", "rate=4")
    assert result.metrics == {
        **{"tpot_mean_ms": 10, "tpot_p50_ms": 5, "tpot_p90_ms": 20, "tpot_p99_ms": 30},
        **{"e2e_mean_ms": 2000, "e2e_p50_ms": 1000, "e2e_p90_ms": 4000, "e2e_p99_ms": 6000},
        **{"output_tokens_per_s": 500, "error_rate_pct": 10},
    }


def test_a_guidellm_sweep_is_named_by_step_since_its_rates_vary():
    results = read({"benchmarks": [guidellm_benchmark("sweep", rate) for rate in (3.17, 6.02)]})
    assert [result.workload for result in results] == ["step=1", "step=2"]


GENAI_PERF = {
    "request_throughput": {"unit": "requests/sec", "avg": 2.5},
    "request_latency": {"unit": "ms", "avg": 900},
    "time_to_first_token": {"unit": "ms", "avg": 100},
    "inter_token_latency": {"unit": "ms", "avg": 8, "p99": 9},
    "output_token_throughput_per_user": {"unit": "tokens/sec/user", "avg": 125},
    "input_config": {"model_names": ["m"], "perf_analyzer": {"stimulus": {"concurrency": 4}}},
}


def test_genai_perf_json_calls_tpot_inter_token_latency():
    (result,) = read(GENAI_PERF)
    assert (result.format, result.workload) == ("genai-perf-json", "m concurrency=4")
    assert result.metrics == {
        **{"ttft_mean_ms": 100, "tpot_mean_ms": 8, "tpot_p99_ms": 9, "e2e_mean_ms": 900},
        "requests_per_s": 2.5,
    }


def test_early_genai_perf_meant_the_gap_between_chunks():
    early = {"inter_token_latency": {"unit": "ns", "avg": 8e6}, "num_output_token": {"avg": 5}}
    assert read(early)[0].metrics == {"itl_mean_ms": 8}


def test_without_streaming_there_is_no_ttft():
    (result,) = read(GENAI_PERF | {"time_to_first_token": GENAI_PERF["request_latency"]})
    assert "ttft_mean_ms" not in result.metrics


def test_aiperf_tells_gaps_from_tpot_and_counts_failures():
    more = {"inter_chunk_latency": 24, "request_count": 6, "error_request_count": 2}
    (result,) = read(GENAI_PERF | {key: {"unit": "ms", "avg": v} for key, v in more.items()})
    assert result.format == "aiperf-json"
    assert {"tpot_mean_ms": 8, "itl_mean_ms": 24, "error_rate_pct": 25}.items() <= (
        result.metrics.items()
    )


def test_genai_perf_csv_groups_thousands():
    (result,) = read_file(FIXTURES / "genai-perf.csv")
    assert result.format == "genai-perf-csv"
    expected = {"e2e_mean_ms": 2100.25, "tpot_p50_ms": 20, "output_tokens_per_s": 1500.75}
    assert expected.items() <= result.metrics.items()


def test_llumnix_json_leaves_out_its_throughput_and_requests_of_one_token():
    run = {
        **{"qps": 2.0, "throughput": 662.0, "request_latencies": [1.0, 2.0, 6.0]},
        **{"prefill_token_latencies": [10, 20, 30], "decode_token_latencies": [0, 30, 50]},
        "all_decode_token_latencies": [30, 40, 60, 50],
    }
    first, second = read([run, run | {"qps": 4.0}])
    means = {name: value for name, value in first.metrics.items() if "_p" not in name}
    assert means == {"ttft_mean_ms": 20, "tpot_mean_ms": 40, "itl_mean_ms": 45, "e2e_mean_ms": 3000}
    assert "output_tokens_per_s" not in first.metrics
    assert (first.workload, second.workload) == ("rate=2", "rate=4")


def test_llumnix_throughput_is_of_output_tokens_alone():
    (result,) = read(
        "backend vLLM dur_s 10.0000 tokens_per_s 150.00 qps 0.3000\n"
        "successful_responses 3 prompt_token_count 1000 response_token_count 500\n"
        "median_token_latency=0.0489, median_e2e_latency=2.5000, median_inference_latency=0.0000\n"
    )
    assert result.metrics == {"e2e_p50_ms": 2500, "output_tokens_per_s": 50, "requests_per_s": 0.3}


def test_a_gpu_log_skips_unknown_readings_and_the_line_that_a_kill_cut():
    (result,) = read((FIXTURES / "nvidia-smi.csv").read_text() + "2026/03/01 12:00:02.000, 0, 1")
    assert result.metrics == {"gpu_util_mean_pct": 80, "gpu_memory_peak_mib": 42000}
    assert "skipped: 1" in result.notes[0]


def test_a_gpu_log_with_no_header_needs_its_columns_named():
    log = "2026/03/01 12:00:00.000, 30, 9000\n2026/03/01 12:00:01.000, 50, 9100\n"
    with pytest.raises(BadInput, match="Name their columns"):
        read(log)
    with pytest.raises(BadInput, match="columns' order"):
        read(log, "timestamp,memory.used,utilization.gpu")
    assert read(log, "timestamp,utilization.gpu,memory.used")[0].metrics["gpu_util_mean_pct"] == 40


def test_dmon_is_read_by_its_header_and_pmon_is_refused():
    dmon = "#Date Time gpu sm mem fb\n#YYYYMMDD HH:MM:SS Idx % % MB\n"
    rows = "20260301 12:00:00 0 70 5 900\n20260301 12:00:01 0 - - 950\n"
    assert read((dmon + rows) * 2)[0].metrics == {
        "gpu_util_mean_pct": 70,
        "gpu_memory_peak_mib": 950,
    }
    with pytest.raises(BadInput, match="pmon"):
        read("# gpu pid type sm mem\n0 77 C 70 5\n")


def test_latencies_with_no_unit_are_seconds_and_what_is_not_read_gets_a_note():
    (result,) = read(
        {"output_throughput": 9, "median_ttft": 1.5, "mean_tpot": 0.025, "p75_ttft_ms": 3}
    )
    assert result.metrics == {"ttft_p50_ms": 1500, "tpot_mean_ms": 25, "output_tokens_per_s": 9}
    assert result.notes == (
        "Latencies that name no unit are read as seconds.",
        "Figures not read: p75_ttft_ms.",
    )


def test_latencies_that_cannot_be_seconds_are_not_read():
    (result,) = read({"output_throughput": 9, "median_ttft": 150, "mean_tpot": 25})
    assert result.metrics == {"output_tokens_per_s": 9}
    assert result.notes == ("Figures not read: median_ttft, mean_tpot.",)


def test_inference_perf_is_in_seconds_and_its_normalized_tpot_is_left_out():
    latency = {
        "time_to_first_token": {"mean": 0.25, "median": 0.125, "p90": 0.5},
        "time_per_output_token": {"mean": 0.02},
        "normalized_time_per_output_token": {"mean": 0.09},
    }
    successes = {"count": 9, "latency": latency, "throughput": {"output_tokens_per_sec": 70}}
    (result,) = read(
        {"load_summary": {"requested_rate": 3}, "successes": successes, "failures": {"count": 1}}
    )
    assert (result.format, result.workload) == ("inference-perf-json", "rate=3")
    assert result.metrics == {
        **{"ttft_mean_ms": 250, "ttft_p50_ms": 125, "ttft_p90_ms": 500, "tpot_mean_ms": 20},
        **{"output_tokens_per_s": 70, "error_rate_pct": 10},
    }


@pytest.mark.parametrize("gpus", [{"tp": 4}, {"num_prefill_gpu": 2, "num_decode_gpu": 4}])
def test_inferencex_throughput_is_for_each_decoding_gpu(gpus):
    figures = {"output_tput_per_gpu": 50, "p99_ttft": 0.75, "median_intvty": 40}
    (result,) = read({"hw": "big", "model": "org/m", "conc": 16, **gpus, **figures})
    assert result.metrics == {"ttft_p99_ms": 750, "output_tokens_per_s": 200}
    assert result.workload.startswith("m concurrency=16 ")
    assert "Figures not read: median_intvty." in result.notes


def test_a_genai_perf_sweep_gives_a_result_for_each_run():
    one, other = read(
        "Config Name,Request Rate,ISL,p99 Inter Token Latency (ms),"
        "Avg. Output Token Throughput (tokens/sec),Request Throughput (requests/sec)\n"
        'm_run_config_1,2,90,7.5,"1,400.5",2\nm_run_config_0,4,90,8.5,300,4\n\n'
        "Config Name,GPU,p99 GPU Utilization (%)\nm_run_config_1,gpu0,20\n"
    )
    assert (one.workload, other.workload) == ("m rate=2", "m rate=4")
    assert one.metrics == {"tpot_p99_ms": 7.5, "output_tokens_per_s": 1400.5, "requests_per_s": 2}


@pytest.mark.parametrize(
    "text",
    ["gpu_util:\n  - 50\n  - 60\n", "[gpu_utilization]\nmean = 5\n", "# GPU util\nIt was low."],
)
def test_text_that_only_mentions_utilization_is_no_gpu_log(text):
    with pytest.raises(BadInput, match="not a result that perfci can read"):
        read(text)
