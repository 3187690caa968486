import json
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx
import pytest

from tests.support.scripted_server import DONE, event, serving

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


@pytest.mark.slow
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
    def slowly(call):
        call.begin()
        call.send(event() * 16)
        time.sleep(0.05)
        call.send(event() + DONE)
        call.send(b"")

    with serving(slowly) as server:
        done = perfci("load", server.url, *SHAPE, "--warmup-requests=3", "--seed=5")
    assert done.stdout.startswith("12 requests completed and 0 failed; 204 output tokens; seed 5")
    assert "\nTPOT " in done.stdout
    assert len(server.calls) == 15


@pytest.mark.slow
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


def test_flags_shape_the_request(perfci):
    flags = ['--body={"top_k": 3}', "--omit=ignore_eos", "--header=X-Pool: blue", "--turns=2"]
    with serving(lambda call: call.stream(event(), event(), DONE)) as server:
        done = perfci(
            *("load", server.url, "--requests=2", "--output-tokens=2", "--prompt-tokens=3", *flags),
            *("--path=/api/completions", "--max-tokens-field=limit"),
        )
    body, headers, _, path = server.calls[1]
    assert (done.returncode, headers["X-Pool"], path) == (0, "blue", "/api/completions")
    assert (body["top_k"], body["limit"], len(body["prompt"].split())) == (3, 2, 8)
    assert not {"ignore_eos", "max_tokens"} & body.keys()


@pytest.mark.parametrize("route", ["/team/v1/chat/completions", "/v2/chat/completions"])
def test_a_url_that_ends_in_the_chat_route_loads_that_route(perfci, route):
    with serving() as server:
        perfci("load", server.url + route, "--requests=1")
    ((body, _, _, path),) = server.calls
    assert (path, "messages" in body) == (route, True)


def test_a_refusal_names_the_flag_to_change(perfci):
    with serving(lambda call: call.reply(400, "extra input: ignore_eos")) as server:
        done = perfci("load", server.url, "--requests=1")
    assert done.stderr.endswith("HTTP 400: extra input: ignore_eos. Try --omit ignore_eos.\n")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--concurrency=0"], "--concurrency must be greater than or equal to 1."),
        (["--concurrency=1", "--rate=2"], "set --concurrency or --rate, not both."),
        (["--body={top_k: 1}"], "--body is not JSON"),
        (["--body=" + '{"a":' * 40 + "1" + "}" * 40], "--body is nested more than 32 levels"),
        (["--header=X-Route: a\r\nHost: b"], "--header gives X-Route a value that is not one line"),
        (["--dataset=missing.json"], "missing.json: cannot be read"),
    ],
)
def test_bad_flags_are_named_before_any_request(perfci, flags, words):
    with serving() as server:
        done = perfci("load", server.url, *flags)
    assert (done.returncode, server.calls) == (2, [])
    assert words in done.stderr
