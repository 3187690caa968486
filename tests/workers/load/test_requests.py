"""What a workload puts in requests, as a real server receives them."""

import json
import time

import pytest
from pydantic import ValidationError

from perfci.suite.workload import Workload
from tests.support.scripted_server import DONE, event, job_for, serving
from workers.load.client import FIXED_PROMPTS, fixed_answers, measure

PROTOCOLS = ["openai-completions", "openai-chat", "generate"]


def numbered_answer(call):
    """Two tokens, which name the request."""
    words = [" answer", f" {call.number}"]
    if call.path == "/generate":
        texts = [call.body["prompt"] + "".join(words[:count]) for count in (1, 2)]
        return call.stream(*[json.dumps({"text": [text]}).encode() + b"\0" for text in texts])
    choices = [{"text": word, "delta": {"content": word}} for word in words]
    return call.stream(*[event(None, choices=[choice]) for choice in choices], DONE)


def sent(answer=numbered_answer, **keys):
    with serving(answer) as server:
        result = measure(job_for(server.url, **{"output_tokens": 2, "concurrency": 1} | keys))
    return [body for body, *_ in server.calls], result


def test_a_body_merges_at_every_depth_and_fields_can_be_left_out():
    body = {"stream_options": {"extra": 1}, "stop": ["."], "temperature": 0.5}
    omit = ["ignore_eos", "stream_options.continuous_usage_stats", "no.such.field"]
    (*_, last), _ = sent(body=body, omit=omit, max_tokens_field="limits.new_tokens")
    del last["prompt"]
    assert last == {
        **{"model": "m", "stream": True, "stop": ["."], "temperature": 0.5},
        **{"stream_options": {"include_usage": True, "extra": 1}, "limits": {"new_tokens": 2}},
    }


def test_an_image_is_sent_beside_the_prompt_and_later_turns_follow_it():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    opening = {"role": "user", "content": [{"type": "text", "text": "{prompt}"}, image]}
    bodies, _ = sent(protocol="openai-chat", body={"messages": [opening]}, turns=2)
    text, sent_image = bodies[0]["messages"][0]["content"]
    assert (len(text["text"].split()), sent_image) == (8, image)
    assert bodies[1]["messages"][0] == bodies[0]["messages"][0]
    assert [len(body["messages"]) for body in bodies] == [1, 3, 1, 3]


def test_a_chat_carries_the_earlier_prompts_and_the_real_answers():
    bodies, result = sent(protocol="openai-chat", turns=3, requests=4)
    third = bodies[2]["messages"]
    assert [each["role"] for each in third] == ["user", "assistant"] * 2 + ["user"]
    assert [each["content"] for each in third[1::2]] == [" answer 1", " answer 2"]
    assert third[:3] == bodies[1]["messages"]
    assert (len(bodies[3]["messages"]), result.completed) == (1, 4)


@pytest.mark.parametrize("protocol", ["openai-completions", "generate"])
def test_a_later_prompt_starts_with_the_earlier_one_and_its_answer(protocol):
    (first, second), result = sent(protocol=protocol, turns=2, requests=2)
    assert second["prompt"].startswith(f"{first['prompt']} answer 1 ")
    assert (len(second["prompt"].split()), result.output_tokens) == (8 + 2 + 8, 4)


def test_a_conversation_goes_on_without_a_turn_that_failed():
    def second_fails(call):
        return call.reply(500, "oops") if call.number == 2 else numbered_answer(call)

    bodies, result = sent(second_fails, protocol="openai-chat", turns=3, requests=3)
    assert ([len(body["messages"]) for body in bodies], result.failed) == ([1, 3, 3], 1)


@pytest.mark.parametrize("pace", [{"concurrency": 1}, {"concurrency": None, "rate": 1000}])
def test_a_later_turn_waits_for_the_answer_and_the_pause(pace):
    _, result = sent(turns=2, requests=2, turn_pause_ms=150, **pace)
    assert result.samples["start_s"][1] >= result.samples["e2e_ms"][0] / 1000 + 0.15 - 1e-6


def test_a_conversation_stays_on_one_instance():
    with serving() as one, serving() as other:
        result = measure(job_for(one.url, other.url, turns=3, requests=6))
    assert result.samples["instance"].tolist() == [0, 0, 0, 1, 1, 1]
    assert [len(body["prompt"].split()) for body, *_ in other.calls] == [8, 20, 32]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_short_answer_is_whole_where_the_server_chooses_the_length(protocol):
    _, chosen = sent(protocol=protocol, output_tokens=50, omit=["ignore_eos"])
    _, fixed = sent(protocol=protocol, output_tokens=50)
    assert (chosen.completed, chosen.output_tokens, fixed.completed) == (4, 8, 0)


@pytest.mark.parametrize(
    ("keys", "chooses"),
    [
        ({}, False),
        ({"body": {"presence_penalty": 1, "stop": []}}, False),
        ({"omit": ["max_tokens"], "body": {"max_completion_tokens": 9}}, False),
        ({"omit": "ignore_eos"}, True),
        ({"omit": ["max_tokens"]}, True),
        ({"body": {"ignore_eos": False}}, True),
        ({"body": {"stop": "\n"}}, True),
        ({"body": {"response_format": {"type": "json_object"}}}, True),
    ],
)
def test_a_workload_knows_whether_the_server_chooses_the_length(keys, chooses):
    assert Workload(**keys).server_chooses_length is chooses


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_fixed_prompts_are_answered_at_temperature_zero(protocol):
    def second_fails(call):
        return call.reply(500, "oops") if call.number == 2 else numbered_answer(call)

    with serving(second_fails) as server:
        job = job_for(server.url, protocol=protocol, body={"temperature": 1, "top_k": 2})
        assert fixed_answers(job) == (" answer 1", None, " answer 3")
    for (body, *_), prompt in zip(server.calls, FIXED_PROMPTS, strict=True):
        assert (body["temperature"], body["top_k"], prompt in str(body)) == (0, 2, True)


@pytest.mark.parametrize(
    ("status", "words", "remedy"),
    [
        (400, "ignore_eos is not permitted", 'omit = ["ignore_eos"]'),
        (422, "bad stream_options", 'omit = ["stream_options.continuous_usage_stats"]'),
        (400, "max_tokens is now max_new_tokens", 'max_tokens_field = "max_new_tokens"'),
        (400, "missing x-tenant-id", 'Send x-tenant-id with the workload\'s "headers"'),
        (400, "top_k must be positive", 'Change "top_k" in the workload\'s "body"'),
        (400, "over the maximum context length", '"prompt_tokens"'),
        (404, "The model m does not exist", 'the scenario\'s "model"'),
        (404, "Not Found", '"path"'),
        (401, "who are you", '"headers"'),
        (400, "no", '"omit"'),
    ],
)
def test_a_refusal_names_the_key_to_change(status, words, remedy):
    _, result = sent(lambda call: call.reply(status, words), body={"top_k": 0}, requests=1)
    assert result.commonest_error.startswith(f"HTTP {status}: {words}. ")
    assert remedy in result.remedy


def test_a_redirect_gives_the_address_that_it_points_to():
    def moved(call):
        call.send_response(308)
        call.send_header("Location", "/new/v1/completions")
        call.send_header("Content-Length", "0")
        call.end_headers()

    with serving(moved) as server:
        result = measure(job_for(server.url, requests=1))
    assert result.errors == {f"HTTP 308: moved to {server.url}/new/v1/completions": 1}


def test_an_answer_that_a_proxy_held_back_has_no_tpot():
    def held(call):
        time.sleep(0.05)
        call.stream(event() * 2 + DONE)

    _, result = sent(held, requests=2)
    assert not {"tpot_mean_ms", "itl_mean_ms"} & result.metrics.keys()
    assert "2 of 2 answers came in one piece, not streamed, and have no TPOT." in result.notes


@pytest.mark.slow
def test_a_slow_list_of_models_is_waited_for():
    with serving(models=["late"]) as server:
        server.listing_delay_s = 2.5
        measure(job_for(server.url, model=None, requests=1))
    assert server.calls[0][0]["model"] == "late"


def test_secret_headers_are_sent_and_never_shown():
    headers = {"authorization": "Bearer open-sesame", "Cookie": "id=chocolate", "X-Pool": "blue"}
    with serving(lambda call: call.reply(401, "open-sesame, chocolate, blue")) as server:
        job = job_for(server.url, headers=headers, api_key="overruled", requests=1)
        result = measure(job)
    assert server.calls[0][1].get_all("Authorization") == ["Bearer open-sesame"]
    assert result.errors == {"HTTP 401: ***, ***, blue": 1}
    assert job.workload.masked().headers == headers | {"authorization": "***", "Cookie": "***"}
    assert "sesame" not in repr(job)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"body": {"a": "x" * 2**20}}, "larger than the limit of 1 MiB"),
        ({"body": {"a": float("nan")}}, "not finite"),
        ({"body": {"a": ["\0"]}}, "NUL"),
        ({"omit": ["a..b"]}, "no field"),
        ({"headers": {"Content-Length": "1"}}, "sets itself"),
        ({"headers": {"a b": "1"}}, "HTTP cannot carry"),
        ({"path": "/a HTTP/1.0"}, "no host or space"),
        ({"turn_pause_ms": 5}, 'needs "turns"'),
    ],
)
def test_what_cannot_be_sent_is_refused(keys, words):
    with pytest.raises(ValidationError, match=words):
        Workload(**keys)
