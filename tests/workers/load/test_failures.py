import json
import socket
import time

import pytest

from tests.support.scripted_server import DONE, event, job_for, serving, whole_stream
from workers.load.client import measure


def load(answer, **keys):
    with serving(answer) as server:
        return measure(job_for(server.url, **keys)), len(server.calls)


def test_a_dead_server_is_given_up_on():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        result = measure(job_for(f"http://{address}", requests=5000))
    assert next(iter(result.errors)) == f"cannot connect to {address}: Connection refused"
    assert (result.failed, sum(result.errors.values()), result.gave_up) == (5000, 5000, True)
    assert result.metrics == {"error_rate_pct": 100}


@pytest.mark.parametrize(
    ("status", "body", "words"),
    [
        (429, '{"error": {"message": "slow down"}}', "HTTP 429: slow down"),
        (404, '{"detail": "Not Found"}', "HTTP 404: Not Found"),
        (502, "<html><head><title>x</title></head><h1>Bad\nGateway</h1>", "HTTP 502: Bad Gateway"),
        (500, "\x1b[31mred\0", "HTTP 500: [31mred"),
        (307, "", "HTTP 307"),
        (200, '{\n"error": "no room"\n}', "error inside the stream: no room"),
        (200, "hello", "the stream is garbled or cut short: hello"),
        (200, "", "the stream held no tokens; is the prompt too long for the model?"),
    ],
)
def test_a_refusal_is_reported_in_the_servers_words(status, body, words):
    result, _ = load(lambda call: call.reply(status, body))
    assert result.errors == {words: 4}


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("error_too_long.http", "HTTP 400: This model's maximum context length is 2048 tokens."),
        ("error_unknown_model.http", "HTTP 404: The model `nope` does not exist."),
    ],
)
def test_real_refusals_of_vllm_are_read(shared, name, words):
    captured = (shared / "data/vllm-0.6.3" / name).read_bytes()
    result, _ = load(lambda call: call.wfile.write(captured))
    assert next(iter(result.errors)).startswith(words)


def test_a_server_that_fails_everything_is_not_sent_everything():
    result, calls = load(lambda call: call.reply(500, f"fault {call.number}"), requests=2000)
    assert calls < 50
    assert len(result.errors) == 12
    assert sum(result.errors.values()) == result.failed == 2000


def test_a_key_that_the_server_repeats_is_not_shown():
    def answer(call):
        call.reply(401, f"bad: {call.headers['Authorization']}")

    result, _ = load(answer, api_key="secret-key")
    assert result.errors == {"HTTP 401: bad: Bearer [API key]": 4}


def test_what_is_not_http_is_said_to_be_so():
    result, _ = load(lambda call: call.wfile.write(b"-ERR unknown command\r\n"))
    assert result.errors == {"the answer is not valid HTTP: -ERR unknown command": 4}


def test_a_connection_that_breaks_mid_stream_fails_its_request():
    def answer(call):
        call.begin()
        call.send(event())
        call.close_connection = True

    result, _ = load(answer)
    assert result.errors == {"the connection closed in the middle of the stream": 4}


def silence(call):
    call.hang()


def one_token(call):
    call.begin()
    call.send(event())
    call.hang()


def only_keep_alives(call):
    call.begin()
    while not call.server.stopping.wait(0.02):
        call.send(b": still here\n\n")


@pytest.mark.parametrize("answer", [silence, one_token, only_keep_alives])
def test_a_stalled_server_is_given_up_on_early(answer):
    result, calls = load(answer, concurrency=2, requests=1000, stall_timeout_s=0.2)
    assert calls <= 4
    assert (result.stalled, result.failed) == (2, 1000)
    assert next(iter(result.errors)) == "stalled: no token for 0.2 s"


def test_one_stall_does_not_end_the_load_of_a_working_server():
    def answer(call):
        return one_token(call) if call.number == 2 else whole_stream(call)

    result, _ = load(answer, concurrency=1, stall_timeout_s=1.5)
    assert (result.completed, result.stalled, result.gave_up) == (3, 1, False)


def test_queueing_behind_other_streams_is_no_stall():
    def answer(call):
        call.begin()
        for _ in range(20):
            time.sleep(0.1 * (call.number == 1))
            call.send(event())
        call.send(b"")

    with serving(answer, threaded=False) as server:
        result = measure(job_for(server.url, output_tokens=20, stall_timeout_s=1.5))
    assert result.completed == 4


@pytest.mark.parametrize(
    "part",
    [event() * 50, b"x" * 60_000, b": ping\n\n" * 9000, b"data: x\n" * 9000],
    ids=["tokens", "line", "comments", "event"],
)
def test_an_endless_stream_is_cut_off(part):
    def answer(call):
        call.begin()
        while True:
            call.send(part)

    result, calls = load(answer, concurrency=1, requests=1000)
    assert "does not end" in next(iter(result.errors))
    assert calls == 1


def test_failed_requests_add_nothing_to_throughput_or_latency():
    def answer(call):
        if call.number % 2:
            return call.stream(event(), event(None, error={"message": "engine died"}), DONE)
        time.sleep(0.1)
        return whole_stream(call)

    result, _ = load(answer, concurrency=1)
    assert (result.completed, result.output_tokens) == (2, 8)
    assert result.errors == {"error inside the stream: engine died": 2}
    assert result.samples["ttft_ms"][result.samples["completed"]].min() >= 100
    assert result.metrics["output_tokens_per_s"] <= 40
    assert result.notes[0].startswith("2 of 4 requests failed.")


def test_an_echo_of_the_prompt_is_no_success():
    def answer(call):
        call.stream(json.dumps({"text": [call.body["prompt"]]}).encode() + b"\0")

    result, _ = load(answer, protocol="generate", output_tokens=1)
    assert result.failed == 4
    assert "prompt too long" in next(iter(result.errors))
