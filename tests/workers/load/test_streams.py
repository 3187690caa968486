"""From the bytes of a body to a count of tokens. Piece n of a body arrives at n seconds."""

import json
import random
from itertools import accumulate, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfci.suite.workload import Workload
from tests.support.scripted_server import DONE, event
from workers.load.counting import CutShort, tokens_of
from workers.load.protocols import STREAMS
from workers.load.protocols.stream import BrokenStream
from workers.load.records import Reply, Request
from workers.load.summary import samples_of

PROMPT = "say this"
PROSE = [
    *(" The", " har", "bour", "'s", " lights", ",", " seen", " from", " the", " head", "land"),
    *(",", " fl", "ick", "ered", ".", "\n", "Nobody", " on", " the", " qu", "ay", " spoke", "."),
] * 4


def read(pieces, asked, protocol="openai-completions"):
    stream = STREAMS[protocol](Request(0, PROMPT, asked), Workload())
    for second, piece in enumerate(pieces, start=1):
        stream.feed(piece, float(second))
    return tokens_of(Reply(0, asked, 0, 0, 0, stream.finish()), None)


def tpot_s(tokens):
    return samples_of([Reply(0, 0, 0, 0, 0)], [tokens], 1)["tpot_ms"][0] / 1000


def delta(**fields):
    return event(None, choices=[{"delta": fields}])


def frames(texts, end=b"\0"):
    return [json.dumps({"text": [PROMPT + text]}).encode() + end for text in accumulate(texts)]


def grouped(tokens, size):
    return [tokens[0], *("".join(tokens[at : at + size]) for at in range(1, len(tokens), size))]


@pytest.mark.parametrize(
    ("name", "protocol", "asked", "count", "first_s"),
    [
        ("completions_stream_usage", "openai-completions", 6, 6, 1),
        ("completions_stream_multibyte", "openai-completions", 8, 8, 1),
        ("chat_stream_usage", "openai-chat", 12, 8, 2),
    ],
)
def test_real_streams_of_vllm_are_counted_as_it_counts(
    shared, name, protocol, asked, count, first_s
):
    body = (shared / f"data/vllm-0.6.3/{name}.sse").read_bytes()
    tokens = read([each + b"\n\n" for each in body.split(b"\n\n")], asked, protocol)
    assert tokens.count == count
    assert list(tokens.arrivals_s) == list(range(first_s, first_s + count))


@given(st.data(), st.sampled_from(["\n", "\r\n", "\r"]), st.sampled_from(["data:", "data: "]))
def test_events_are_read_alike_wherever_the_reads_end(data, end, field):
    texts = [" é", "a\u2028b", "😀", "\n"]
    lines = [json.dumps({"choices": [{"text": text}]}, ensure_ascii=False) for text in texts]
    events = [f": ping{end}id: 7{end}{field}{line}{end}{end}".encode() for line in lines]
    body = b"".join(events)
    cuts = [0, *sorted(data.draw(st.sets(st.integers(1, len(body) - 1)))), len(body)]
    tokens = read([body[a:b] for a, b in pairwise(cuts)], 4)
    # An event is whole with the first byte of its blank line's end.
    whole_at = [size - len(end) + 1 for size in accumulate(map(len, events))]
    assert list(tokens.arrivals_s) == [sum(cut < at for cut in cuts) for at in whole_at]


@given(st.data(), st.sampled_from([b"\0", b"\n"]))
def test_frames_are_read_alike_wherever_the_reads_end(data, end):
    sent = frames(PROSE[:18], end)
    body = b"".join(sent)
    cuts = [0, *sorted(data.draw(st.sets(st.integers(1, len(body) - 1)))), len(body)]
    tokens = read([body[a:b] for a, b in pairwise(cuts)], 18, "generate")
    whole_at = accumulate(map(len, sent))
    assert list(tokens.arrivals_s) == [sum(cut < at for cut in cuts) for at in whole_at]


@pytest.mark.parametrize(
    ("pieces", "arrivals_s"),
    [
        ([event(), event()], [1, 2]),
        ([event() + event(), DONE], [1, 1]),
        ([event()[:-1], event()[:-1], DONE[:-1]], [1, 2]),
        ([event(), event()[:-2]], [1, 2]),
        ([event(), b'data: {"choices":\ndata: [{"text": "b"}]}\n\n'], [1, 2]),
        ([event(), b'data: {"choices": [{"text": "\xe4", "logprob": NaN}]}\n\n'], [1, 2]),
        ([event(), event(), event(None, usage={"completion_tokens": 2}), DONE], [1, 2]),
        ([event(), event(), event("", "length"), DONE], [1, 2]),
        ([event(), event(), event("", "length", usage={"completion_tokens": 2})], [1, 2]),
        ([event(""), event(), event(""), event(), DONE], [2, 4]),
        ([event(""), event("é", "length"), DONE], [1, 2]),
        ([event(""), event(), event(), event("", "length")], [2, 3]),
        ([event(""), event(), event("", "length"), DONE], [1, 2]),
        ([event(), event(), DONE, b"junk\n\n"], [1, 2]),
    ],
)
def test_loose_but_whole_streams_are_timed_by_their_tokens(pieces, arrivals_s):
    tokens = read(pieces, 2)
    assert (tokens.count, list(tokens.arrivals_s)) == (2, arrivals_s)


@pytest.mark.parametrize(
    "first",
    [
        delta(content="a"),
        delta(role="assistant", content="a"),
        delta(reasoning_content="a"),
        delta(reasoning="a", content=None),
        delta(tool_calls=[{"function": {"name": "f"}}]),
    ],
)
def test_the_first_token_of_any_kind_stops_the_clock_but_a_role_does_not(first):
    pieces = [delta(role="assistant", content=""), first, delta(content="b"), delta(), DONE]
    assert list(read(pieces, 2, "openai-chat").arrivals_s) == [2, 3]


@pytest.mark.parametrize(
    "ending", [[], [DONE], [event(None, usage={"completion_tokens": 9})], [event("", "length")]]
)
def test_several_tokens_in_a_chunk_share_its_gap(ending):
    tokens = read([event(" a"), event(" b c d e"), event(" f g h i"), *ending], 9)
    assert (tokens.count, tpot_s(tokens)) == (9, 0.25)


def test_a_first_chunk_of_many_tokens_does_not_make_decoding_look_faster():
    sizes = [10, *[1] * 10]
    counted = [event("?", usage={"completion_tokens": count}) for count in accumulate(sizes)]
    worded = [event(" word" * size) for size in sizes]
    assert tpot_s(read(counted, 20)) == tpot_s(read(worded, 20)) == 1


def test_the_servers_count_wins_over_the_text():
    pieces = [event("ab"), event("cd", "stop"), event(None, usage={"completion_tokens": 7}), DONE]
    tokens = read(pieces, 50)
    assert (tokens.count, tokens.in_first_chunk) == (7, None)


@pytest.mark.parametrize("ending", [event("", "stop"), event(None, usage={"completion_tokens": 2})])
def test_a_stream_that_stops_on_purpose_counts_what_came(ending):
    assert read([event(), event(), ending, DONE], 50).count == 2


@pytest.mark.parametrize(
    "pieces",
    [
        [event()] * 63,
        [event()] * 32 + [DONE],
        [event(" a b c d")] * 15,
        [event(usage={"completion_tokens": count}) for count in range(1, 64)],
        [event(text) for text in PROSE[:48]],
    ],
)
def test_a_short_stream_with_no_reason_is_cut_short(pieces):
    with pytest.raises(CutShort, match="of 64 tokens"):
        read(pieces, 64)


@pytest.mark.parametrize(
    ("piece", "words"),
    [
        (event(None, error={"message": "boom"}), "boom"),
        (b'data: {"object": "error", "message": "boom"}\n\n', "boom"),
        (b"event: error\ndata: boom\n\n", "boom"),
        (event("", "abort"), "abort"),
        (b'data: {"choices": [{"te', "garbled"),
        (b'data: {"choices": 5}\n\n', "garbled"),
        (b"data: [1]\n\n", "garbled"),
        (b"data: " + b"[" * 100_000 + b"\n\n", "garbled"),
    ],
    ids=lambda value: str(value[:30]),
)
def test_a_fault_inside_a_stream_fails_it_even_after_all_its_tokens(piece, words):
    with pytest.raises(BrokenStream, match=words):
        read([event(), piece], 1)


@pytest.mark.parametrize("size", [1, 4, 8])
@pytest.mark.parametrize(
    "tokens",
    [PROSE, [" fox"] * 96, ["tok "] * 96, ["x"] * 96, list("今天的天气很好。") * 12],
    ids=["prose", "words", "trailing", "letters", "chinese"],
)
def test_frames_may_be_fewer_than_tokens_but_half_the_text_is_short(tokens, size):
    assert read(frames(grouped(tokens, size)), 96, "generate").count == 96
    with pytest.raises(CutShort):
        read(frames(grouped(tokens[:48], size)), 96, "generate")


def test_a_dropped_frame_loses_no_token():
    sent = frames(PROSE)
    assert read(sent[:1] + sent[2:], 96, "generate").count == 96


def test_an_opening_echo_is_not_the_first_token_but_half_a_character_is():
    assert read(frames(["", " a", " b"]), 2, "generate").arrivals_s[0] == 2
    assert read(frames(["", "é", " b"]), 3, "generate").arrivals_s[0] == 1


@pytest.mark.parametrize("protocol", STREAMS)
def test_any_json_in_a_stream_is_read_or_refused_in_words(protocol):
    keys = "choices text delta content usage completion_tokens finish_reason tool_calls".split()  # noqa: SIM905
    rng = random.Random(0)

    def value(depth):
        if not depth or rng.random() < 0.2:
            return rng.choice([None, 0, 3, 10**30, "", " a", "\ud800", {}, []])
        table = {key: value(depth - 1) for key in rng.sample(keys, 3)}
        return [table] if depth == 2 else table

    form = b"%b\0" if protocol == "generate" else b"data: %b\n\n"
    outcomes = set()
    for _ in range(1500):
        try:
            tpot_s(read([form % json.dumps(value(3)).encode() for _ in range(2)], 2, protocol))
            outcomes.add("read")
        except (BrokenStream, CutShort):
            outcomes.add("refused")
    assert "refused" in outcomes
