from perfci.diagnose.evidence import EngineMetrics
from tests.support.remotes import serving
from workers.probes.engine import engine_metrics, metrics_between, parse_scrape, scraping


def scrape(waiting, preempted, hits, queries):
    """Two instances, as current vLLM words them."""
    text = f"""# TYPE vllm:num_requests_waiting gauge
vllm:num_requests_waiting{{engine="0",model_name="a }} b"}} {waiting}.0
vllm:num_requests_waiting_by_reason{{reason="capacity"}} 99.0
vllm:num_preemptions_total{{engine="0"}} {preempted}.0
vllm:num_preemptions_created{{engine="0"}} 1.7e+09
vllm:prefix_cache_hits_total{{engine="0"}} {hits}.0
vllm:prefix_cache_queries_total{{engine="0"}} {queries}.0
"""
    return parse_scrape(text * 2)


def test_counters_count_from_the_start_of_the_load_and_the_queue_only_under_it():
    scrapes = [scrape(0, 5, 10, 100), scrape(2, 5, 0, 0), scrape(4, 6, 0, 0), scrape(0, 8, 60, 300)]
    assert engine_metrics(scrapes) == {
        "queue_mean_requests": 6,
        "preemptions": 6,
        "prefix_hit_pct": 25,
    }


def test_real_vllm_with_its_prefix_cache_off_has_no_hit_rate(shared):
    real = parse_scrape((shared / "data/vllm-0.6.3/metrics.txt").read_text())
    assert engine_metrics([real] * 3) == {"queue_mean_requests": 0, "preemptions": 0}


def test_real_vllms_histograms_and_cache_size_are_read(shared):
    real = metrics_between({}, parse_scrape((shared / "data/vllm-0.6.3/metrics.txt").read_text()))
    assert (round(real.ttft_ms), round(real.e2e_ms), real.kv_cache_tokens) == (159, 491, 1456 * 16)


def test_sglangs_metrics_are_read_past_damaged_lines():
    text = """sglang:time_to_first_token_seconds_sum{model_name="m"} 2.0
sglang:time_to_first_token_seconds_count{model_name="m"} 8.0
sglang:e2e_request_latency_seconds_sum{model_name="m 3
sglang:queue_time_seconds_sum NaN
sglang_max_total_num_tokens{tp_rank="0"} 5000.0\r
sglang:spec_accept_length 2.5 1700000000
"""
    expected = EngineMetrics(ttft_ms=250, kv_cache_tokens=5000, acceptance_length=2.5)
    assert metrics_between({}, parse_scrape(text)) == expected


def test_what_a_server_answers_decides_whether_it_is_read():
    asked = []

    def sidecar(path):
        asked.append(path)
        return 404, b"", {}

    page = b"vllm:prefix_cache_hits_total 5.0\n"
    with serving(lambda _: (200, page, {})) as engine, serving(sidecar) as other:
        with scraping([other, engine]) as scrapes:
            pass
        assert len(scrapes) >= 2
    assert asked == ["/metrics"]
