import json
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest

from tests.support.scripted_server import serving

SHAPE = ("--concurrency=6", "--requests=12", "--prompt-tokens=8", "--output-tokens=17")
HARMLESS = ("role-chunk", "reasoning", "split-events", "keepalive", "crlf")


@contextmanager
def reference_server(shared, *flags):
    argv = [sys.executable, shared / "tools/reference_server.py", "--port=0", *flags]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


@pytest.mark.parametrize("protocol", ["openai-completions", "openai-chat", "generate"])
def test_it_agrees_with_a_server_of_known_timing_through_every_quirk(perfci, shared, protocol):
    quirks = [f"--quirk={name}" for name in (*HARMLESS, "truncate", "error-mid-stream")]
    with reference_server(shared, "--tokens-per-chunk=4", "--ttft-ms=300", *quirks) as url:
        done = perfci("load", url, "--protocol", protocol, *SHAPE, "--json")
        truth = httpx.get(f"{url}/truth", trust_env=False).json()
    result = json.loads(done.stdout)
    assert (done.returncode, truth["peak_concurrency"], truth["failed"]) == (0, 6, 3)
    for count in ("completed", "failed", "output_tokens"):
        assert result[count] == truth[count]
    # Wide enough for a busy machine, and far narrower than any misreading of these streams.
    for latency in ("ttft_mean_ms", "tpot_mean_ms", "e2e_mean_ms"):
        assert result["metrics"][latency] == pytest.approx(truth[latency], rel=0.4)


def test_it_prints_a_table_and_leaves_warm_up_out(perfci):
    with serving() as server:
        done = perfci("load", server.url, *SHAPE, "--warmup-requests=3", "--seed=5")
    assert done.stdout.startswith("12 requests completed and 0 failed; 204 output tokens; seed 5")
    assert "\nTPOT " in done.stdout
    assert len(server.calls) == 15


def test_with_no_seed_a_second_load_misses_the_prefix_cache(perfci):
    with serving() as server:
        for _ in range(2):
            perfci("load", server.url, "--requests=1")
    assert len({body["prompt"] for body, *_ in server.calls}) == 2


def test_a_load_that_measured_nothing_has_no_verdict_and_no_latency(perfci):
    with serving(lambda call: call.reply(503, '{"error": "no engine"}')) as server:
        done = perfci("load", server.url, *SHAPE, "--json")
    assert done.returncode == 3
    assert done.stderr == f"perfci: the load of {server.url} failed: HTTP 503: no engine\n"
    assert json.loads(done.stdout)["metrics"] == {"error_rate_pct": 100}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--concurrency=0"], "--concurrency must be greater than or equal to 1."),
        (["--concurrency=1", "--rate=2"], "set --concurrency or --rate, not both."),
        (["--dataset=missing.json"], "missing.json: cannot be read"),
    ],
)
def test_bad_flags_are_named_before_any_request(perfci, flags, words):
    with serving() as server:
        done = perfci("load", server.url, *flags)
    assert (done.returncode, server.calls) == (2, [])
    assert words in done.stderr
