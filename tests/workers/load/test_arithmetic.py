"""Bytes that arrive at made-up times become figures that are worked out here by hand."""

import json

import pytest

from tests.support.scripted_server import DONE, event, job_for
from workers.load.endpoint import locate
from workers.load.exchange import Exchange
from workers.load.protocols import STREAMS
from workers.load.records import Recording, Request
from workers.load.schedule import Schedule
from workers.load.summary import summarise

HEAD = b"HTTP/1.1 200 OK\r\n\r\n"
# Only named: nothing connects to it.
URL = "http://127.0.0.1:1"


def figures(*streams, late_s=0.0, **keys):
    """Each stream is when its request was due, and then pairs of a time and the bytes that came."""
    job = job_for(URL, **keys)
    kind = STREAMS[job.protocol]
    endpoint = locate(URL, kind.route, job.workload, None)
    requests, replies = [], []
    for number, (due_s, *reads) in enumerate(streams):
        requests.append(Request(number, "say", job.workload.output_tokens))
        exchange = Exchange(kind(requests[-1], job.workload), endpoint)
        exchange.began_s, exchange.sent_s = due_s, due_s + late_s
        for arrival_s, data in [(due_s, HEAD), *reads]:
            exchange.feed(data, arrival_s)
        exchange.hang_up(None, established=True)
        replies.append(exchange.reply(exchange.last_byte_s, stalled=False, keeps_text=False))
    recording = Recording(tuple(replies), [], 0, 0, None)
    return summarise(job, Schedule(tuple(requests), 1), [recording], None, wall_offset_s=1000)


def steady(due_s, ttft_s, tpot_s):
    return due_s, *[(due_s + ttft_s + index * tpot_s, event()) for index in range(4)]


def exactly(**expected):
    return pytest.approx(expected, rel=1e-6)


def some(result, *names):
    return {name: result.metrics[name] for name in names}


def test_every_metric_of_three_requests_and_a_failure():
    failed = (10.0, (10.1, event()), (10.2, b'data: {"error": "no memory"}\n\n'))
    streams = [steady(10, 0.1, 0.01), steady(10.5, 0.2, 0.02), steady(11.25, 0.6, 0.05), failed]
    result = figures(*streams, goodput_ttft_ms=250, goodput_tpot_ms=15)
    assert result.metrics == exactly(
        **{"ttft_mean_ms": 300, "ttft_p50_ms": 200, "ttft_p90_ms": 520, "ttft_p99_ms": 592},
        **{"tpot_mean_ms": 80 / 3, "tpot_p50_ms": 20, "tpot_p90_ms": 44, "tpot_p99_ms": 49.4},
        **{"itl_mean_ms": 80 / 3, "itl_p50_ms": 20, "itl_p90_ms": 50, "itl_p99_ms": 50},
        **{"e2e_mean_ms": 380, "e2e_p50_ms": 260, "e2e_p90_ms": 652, "e2e_p99_ms": 740.2},
        **{"output_tokens_per_s": 6, "requests_per_s": 1.5, "goodput_per_s": 0.5},
        error_rate_pct=25,
    )
    assert (result.started_s, result.draining_s, result.ended_s) == pytest.approx(
        (1010, 1011.25, 1012)
    )


def test_only_tokens_move_the_clocks_of_a_request():
    def delta(**fields):
        return event(None, choices=[{"delta": fields}])

    stream = (
        *(0, (0.001, delta(role="assistant", content="")), (0.05, b": keep-alive\n\n")),
        *((0.1, delta(reasoning="hm")), (0.5, delta(content="yes"))),
        *((0.6, event(None, usage={"completion_tokens": 2})), (0.8, DONE)),
    )
    result = figures(stream, protocol="openai-chat", output_tokens=2)
    assert some(result, "ttft_mean_ms", "e2e_mean_ms", "output_tokens_per_s") == exactly(
        ttft_mean_ms=100, e2e_mean_ms=500, output_tokens_per_s=2.5
    )


def test_tokens_in_a_chunk_lengthen_itl_and_not_tpot():
    reads = [
        (0.1 + 0.08 * n, event(" a" * 4, usage={"completion_tokens": 4 * n + 4})) for n in range(3)
    ]
    result = figures((0, *reads), output_tokens=12)
    assert some(result, "tpot_mean_ms", "itl_mean_ms") == exactly(tpot_mean_ms=20, itl_mean_ms=80)


def test_cumulative_frames_are_timed_as_deltas_are():
    frames = [json.dumps({"text": ["say" + " a" * n]}).encode() + b"\0" for n in (1, 2, 4)]
    result = figures((0, *zip((0.2, 0.23, 0.29), frames, strict=True)), protocol="generate")
    assert some(result, "ttft_mean_ms", "tpot_mean_ms") == exactly(
        ttft_mean_ms=200, tpot_mean_ms=30
    )


def test_a_request_that_left_late_is_timed_from_when_it_was_due():
    result = figures(steady(5, 0.1, 0.01), late_s=0.04)
    assert result.metrics["ttft_mean_ms"] == pytest.approx(100)
    assert result.samples["send_delay_ms"].tolist() == pytest.approx([40])
    assert "requests left 40.0 ms late" in result.notes[0]


@pytest.mark.parametrize(("tpot_s", "has_tpot"), [(0, False), (0.00005, False), (0.001, True)])
def test_a_burst_after_a_long_wait_is_no_decoding(tpot_s, has_tpot):
    assert ("tpot_mean_ms" in figures(steady(0, 2, tpot_s)).metrics) is has_tpot
