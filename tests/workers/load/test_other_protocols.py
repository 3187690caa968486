import json
import time

import pytest

from perfci.suite.workload import Workload
from tests.support.scripted_server import DONE, event, job_for, serving
from workers.load import client
from workers.load.counting import tokens_of
from workers.load.protocols import STREAMS
from workers.load.protocols.stream import BrokenStream
from workers.load.records import Reply, Request
from workers.load.summary import samples_of


def named(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


def chat(delta=None, finish_reason=None, **fields):
    choices = [{"delta": delta, "finish_reason": finish_reason}] if delta is not None else []
    return b"data: " + json.dumps({"choices": choices, **fields}).encode() + b"\n\n"


def timed(protocol, events, asked=10):
    """Feeds (milliseconds, bytes) pairs, and returns the request's samples and its tokens."""
    stream = STREAMS[protocol](Request(0, "a question", asked), Workload())
    for at_ms, data in events:
        stream.feed(data, at_ms / 1000)
    reply = Reply(0, asked, 0, 0, 1, stream.finish())
    tokens = tokens_of(reply, None)
    return {name: values[0] for name, values in samples_of([reply], [tokens], 1).items()}, tokens


def each_30_ms(data, numbers=range(10)):
    return [(100 + 30 * number, data) for number in numbers]


@pytest.mark.parametrize(
    ("protocol", "start", "word", "end"),
    [
        (
            "openai-responses",
            named("response.created", response={"error": None}),
            named("response.output_text.delta", delta=" a"),
            named("response.incomplete", response={"usage": {"output_tokens": 10}}),
        ),
        (
            "anthropic-messages",
            named("message_start", message={"usage": {"output_tokens": 1}}) + named("ping"),
            named("content_block_delta", delta={"type": "thinking_delta", "thinking": " a"}),
            named("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": 10})
            + named("message_stop"),
        ),
    ],
)
def test_only_deltas_are_timed(protocol, start, word, end):
    samples, _ = timed(protocol, [(1, start), *each_30_ms(word), (900, end)])
    assert [samples[name] for name in ("ttft_ms", "tpot_ms", "e2e_ms", "output_tokens")] == (
        pytest.approx([100, 30, 370, 10])
    )


@pytest.mark.parametrize(
    ("protocol", "data"),
    [
        ("openai-responses", named("response.failed", response={"error": {"message": "no room"}})),
        ("anthropic-messages", named("error", error={"message": "no room"})),
    ],
)
def test_a_failure_inside_the_stream_fails_the_request(protocol, data):
    with pytest.raises(BrokenStream, match="no room"):
        timed(protocol, [(1, data)])


def test_each_protocol_asks_in_its_own_words():
    with serving(lambda call: call.reply(400, "no")) as server:
        for protocol in ("openai-responses", "anthropic-messages"):
            client.measure(
                job_for(server.url, protocol=protocol, requests=1, images=1, api_key="k")
            )
    (responses, _, _, first_path), (anthropic, headers, _, second_path) = server.calls
    assert (first_path, second_path) == ("/v1/responses", "/v1/messages")
    assert (responses["max_output_tokens"], "max_tokens" in responses) == (4, False)
    assert [p["type"] for p in responses["input"][0]["content"]] == ["input_image", "input_text"]
    assert anthropic["messages"][0]["content"][0]["source"]["media_type"] == "image/png"
    assert (headers["x-api-key"], headers["anthropic-version"]) == ("k", "2023-06-01")


@pytest.mark.parametrize("claimed", [55, 10 + 128])
def test_a_count_that_the_request_does_not_allow_fails_it(claimed):
    end = chat({}, "length") + chat(usage={"completion_tokens": claimed}) + DONE
    with pytest.raises(BrokenStream, match=f"claims {claimed} output tokens, of 10 allowed"):
        timed("openai-chat", [*each_30_ms(chat({"content": " a"})), (900, end)])


@pytest.mark.parametrize(
    ("field", "streamed", "tpot_ms"), [("content", 4, 30), ("reasoning", 10, 30)]
)
def test_reasoning_that_is_counted_and_not_streamed_is_no_part_of_tpot(field, streamed, tpot_ms):
    usage = {"completion_tokens": 10, "completion_tokens_details": {"reasoning_tokens": 6}}
    words = each_30_ms(chat({field: " a"}), range(10 - streamed, 10))
    samples, tokens = timed("openai-chat", [*words, (900, chat({}, "length", usage=usage) + DONE)])
    assert (samples["tpot_ms"], samples["output_tokens"]) == (pytest.approx(tpot_ms), 10)
    assert (tokens.in_first_chunk, tokens.hidden) == (1, 10 - streamed)


def test_a_dropped_stream_is_complete_and_its_connection_is_closed(ignoring_stalls):
    ended = []

    def answer(call):
        call.begin()
        call.send(event() * 3)
        ended.append(call.rfile.read(1))

    with serving(answer) as server:
        result = client.measure(job_for(server.url, output_tokens=50, cancel_after_tokens=3))
        deadline = time.monotonic() + 10
        while len(ended) < 4 and time.monotonic() < deadline:
            time.sleep(0.01)
    assert (result.completed, result.failed, result.output_tokens, result.notes) == (4, 0, 12, ())
    assert ended == [b""] * 4
