import json

import pytest

from perfci.errors import BadInput
from perfci.suite.workload import Workload
from workers.load import datasets
from workers.load.schedule import schedule_of


@pytest.fixture
def schedule(tmp_path):
    def of(content, warm_up=False, **keys):
        path = tmp_path / f"data{len(list(tmp_path.iterdir()))}.json"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return schedule_of(Workload(dataset=str(path), **keys), 1, None, warm_up)

    return of


def lines(*rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def conversation(*turns):
    return {"conversations": [{"from": who, "value": text} for who, text in turns]}


def test_a_conversation_gives_its_question_and_the_length_of_its_answer(schedule):
    rows = [
        conversation(("human", "unanswered question of mine")),
        conversation(("human", "word " * 2000), ("gpt", "a b c d")),
        conversation(("system", "be kind"), ("human", "why is it so"), ("gpt", "a b c d e")),
    ]
    made = schedule(json.dumps(rows, indent=1))
    assert [(each.prompt, each.output_tokens) for each in made.requests] == [("why is it so", 5)]
    assert made.notes == ("The data set has only 1 usable rows, and each was sent once.",)


def test_a_trace_keeps_its_times_unless_a_pace_is_set(schedule):
    trace = lines(
        {"timestamp": 3500, "input_length": 5, "output_length": 9},
        {"timestamp": 1000, "prompt": "hello there"},
    )
    replayed = schedule(trace)
    assert [(each.due_s, each.output_tokens) for each in replayed.requests] == [(0, 64), (2.5, 9)]
    assert (replayed.concurrency, schedule(trace, concurrency=3).concurrency) == (None, 3)
    assert schedule(trace, rate=10).requests[1].due_s == pytest.approx(0.1)


def test_rows_with_the_same_blocks_share_that_much_text(schedule):
    trace = lines(
        {"input_length": 1100, "hash_ids": [1, 2, 3]}, {"input_length": 600, "hash_ids": [1, 4]}
    )
    one, other = (each.prompt.split() for each in schedule(trace).requests)
    assert (len(one), len(other)) == (1100, 600)
    assert one[:512] == other[:512]
    assert one[512:520] != other[512:520]


def test_warm_up_has_the_data_sets_lengths_and_none_of_its_text(schedule):
    requests = schedule(lines({"prompt": "Ask Me Anything"}), warm_up=True).requests
    assert [len(each.prompt.split()) for each in requests] == [3] * 8
    assert not any("Ask" in each.prompt for each in requests)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_read_as_people_save_them(schedule, encoding):
    text = (
        '\r\n{"Prompt": "café", "OUTPUT_TOKENS": "7"}\r\n\r\n{"prompt": "b", "output_tokens": 2.0}'
    )
    requests = schedule(text.encode(encoding)).requests
    assert [(each.prompt, each.output_tokens) for each in requests] == [("café", 7), ("b", 2)]


def test_only_the_start_of_a_large_file_is_read(schedule, monkeypatch):
    monkeypatch.setattr(datasets, "MAX_BYTES_READ", 4096)
    large = lines(*[{"prompt": "语言模型语言模型语言模型"}] * 500)
    assert {each.prompt for each in schedule(large).requests} == {"语言模型语言模型语言模型"}
    with pytest.raises(BadInput, match="Send fewer requests"):
        schedule(large, requests=500)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "holds no usable row"),
        ('{"prompt": "a"}\n{"prompt": oops}', "line 2, column 12: not JSON"),
        ('[{"prompt": "a"},', "ends before its closing"),
        ('{"prompt": "a"}\n{"text": "b"}', 'row 2: has no "prompt"'),
        ('{"prompt": 5}', '"prompt" must be text'),
        ('{"prompt_tokens": -1}', '"prompt_tokens" must be a whole number'),
        ('{"prompt": "a", "timestamp": NaN}', '"timestamp" must be a number'),
        ('{"prompt": "a", "timestamp": 0}\n{"prompt": "b"}', "in every row or in none"),
        ('[{"conversations": "hi"}]', "list of turns"),
        ("[1]", "row 1: is not an object"),
        ("[" * 100_000, "too deep"),
        (b"\x1f\x8b\x08\0\0\0", "not a text file"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_a_malformed_data_set_is_refused_with_the_place_and_the_fault(schedule, content, words):
    with pytest.raises(BadInput, match=rf"data0\.json: .*{words}"):
        schedule(content)


def shapes(made):
    return [(each.due_s, len(each.prompt.split()), each.output_tokens) for each in made.requests]


@pytest.mark.parametrize("key", ["max_tokens", "output_len", "output_tokens_count"])
def test_an_output_length_is_read_under_any_tools_name(schedule, key):
    assert shapes(schedule(lines({"text_input": "one two", key: 11}))) == [(0, 2, 11)]


def test_an_output_length_under_an_unknown_name_gets_a_note(schedule):
    made = schedule(lines({"prompt": "one", "answer_length": 11}), requests=1)
    assert '"answer_length" is not read, so 64 output tokens' in made.notes[0]


def test_a_bailian_trace_has_seconds_and_blocks_of_sixteen_tokens(schedule):
    rows = [
        {"timestamp": 2, "input_length": 48, "output_length": 3, "hash_ids": [1, 2, 3]},
        {"timestamp": 4.5, "input_length": 40, "output_length": 6, "hash_ids": [1, 2, 9]},
    ]
    made = schedule(lines(*({"chat_id": n, **row} for n, row in enumerate(rows))), requests=2)
    one, other = (each.prompt.split() for each in made.requests)
    assert (shapes(made), made.notes) == ([(0, 48, 3), (2.5, 40, 6)], ())
    assert one[:32] == other[:32]
    assert one[32:40] != other[32:]

    mooncake = schedule(lines(*rows), requests=2)
    assert mooncake.requests[1].due_s == pytest.approx(0.0025)
    assert '"block_size"' in mooncake.notes[0]


@pytest.mark.parametrize(
    "table",
    [
        "TIMESTAMP,ContextTokens,GeneratedTokens\n"
        "2023-11-16 23:59:59.2500000,30,4\n2023-11-17 00:00:01.7500000,20,5\n",
        "Timestamp,Model,Request tokens,Response tokens\n5,m,30,4\n6,m,99,0\n7.5,m,20,5\n",
        "My trace\r\n\r\ntimestamp;request tokens;response tokens\r\n5;30;4\r\n;;\r\n7,5;20;5\r\n",
        "timestamp,input_length,output_length\n1000,30,4\n3500,20,5\n",
    ],
    ids=["azure", "burstgpt", "spreadsheet", "mooncake's columns"],
)
def test_csv_traces_give_times_and_lengths(schedule, table):
    assert shapes(schedule(table)) == [(0, 30, 4), (2.5, 20, 5)]


def test_messages_are_kept_and_a_closing_answer_gives_the_length(schedule):
    asked = [{"role": "system", "content": "be kind"}, {"role": "user", "content": "why so"}]
    row = {"messages": [*asked, {"role": "assistant", "content": "it just is"}]}
    (request,) = schedule(lines(row)).requests
    assert (list(request.messages), request.output_tokens) == (asked, 3)
    assert request.prompt == "be kind\nwhy so"


def test_the_rows_of_a_session_are_the_turns_of_a_conversation(schedule):
    trace = lines(
        {"session_id": 7, "timestamp": 100, "input_length": 5},
        {"session_id": 8, "timestamp": 300, "input_length": 6},
        {"session_id": 7, "delay": 250, "input_length": 2},
        {"session_id": 8, "timestamp": 400, "input_length": 9},
    )
    assert [
        (each.conversation, each.turn, len(each.prompt.split()), each.pause_s)
        for each in schedule(trace).requests
    ] == [(0, 0, 5, 0), (0, 1, 2, 0.25), (1, 0, 6, 0), (2, 0, 9, 0)]


def test_with_turns_a_sharegpt_conversation_gives_its_later_questions(schedule):
    said = [("human", "a b c d"), ("gpt", "e f g h i"), ("human", "j k l m"), ("gpt", "n o p q")]
    made = schedule(json.dumps([conversation(*said, *said)]), turns=2)
    assert [(each.turn, each.prompt, each.output_tokens) for each in made.requests] == [
        (0, "a b c d", 5),
        (1, "j k l m", 4),
    ]


def test_each_repeat_sends_other_generated_prompts():
    repeats = [schedule_of(Workload(requests=5), 1, None, False, n) for n in range(3)]
    assert len({request.prompt for each in repeats for request in each.requests}) == 15


def test_each_repeat_opens_a_data_sets_prompts_differently(tmp_path):
    path = tmp_path / "data.jsonl"
    path.write_text(lines({"prompt": "why"}, {"messages": [{"role": "user", "content": "how"}]}))
    repeats = [schedule_of(Workload(dataset=str(path)), 1, None, False, n) for n in range(3)]
    assert [each.requests[0].prompt for each in repeats] == ["why", "1. why", "2. why"]
    assert repeats[2].requests[1].messages[0]["content"] == "2. how"


def test_only_the_start_of_a_large_array_is_read(schedule, monkeypatch):
    monkeypatch.setattr(datasets, "MAX_BYTES_READ", 4096)
    large = json.dumps([{"prompt": "a b c"}] * 500, indent=1)
    assert len(schedule(large).requests) == 64
    with pytest.raises(BadInput, match="Send fewer requests"):
        schedule(large, requests=500)


def test_an_array_may_hold_long_hashes_and_half_a_character(schedule):
    rows = [{"input_length": 3, "hash_ids": [2**64 - 1, 2.0]}, {"prompt": "a \udc00 🙂"}]
    made_up, given = schedule(json.dumps(rows)).requests
    assert (len(made_up.prompt.split()), given.prompt) == (3, "a ? 🙂")
