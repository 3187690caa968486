import json

import pytest

from perfci.errors import BadInput
from perfci.suite.workload import Workload
from workers.load import json_rows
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
    monkeypatch.setattr(json_rows, "MAX_BYTES_READ", 4096)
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
