import pytest

from perfci.errors import BadInput
from perfci.suite.workload import Workload
from workers.load.schedule import schedule_of


@pytest.fixture
def schedule(tmp_path):
    def of(text):
        (tmp_path / "trace").write_text(text)
        return schedule_of(Workload(dataset=str(tmp_path / "trace")), 0, None, False)

    return of


@pytest.mark.parametrize("rest", ["2,Next\n", '2,"Next, quoted"\n3,Last\n', ""])
def test_a_quote_that_is_left_open_is_refused_at_its_line(schedule, rest):
    with pytest.raises(BadInput, match="line 3: a quote is opened"):
        schedule(f'max_tokens,prompt\n5,Fine\n1,"Left open\n{rest}')


def test_a_long_prompt_of_many_lines_is_no_open_quote(schedule):
    prompt = "some words\n" * 20_000 + "end"
    first, second = schedule(f'max_tokens,prompt\n5,"{prompt}"\n6,Say "hi"\n').requests
    assert (first.prompt, second.prompt) == (prompt, 'Say "hi"')


def test_an_array_takes_the_numbers_that_json_lines_take(schedule):
    text = '[\n{"prompt": "a b", "loss": NaN},\n{"prompt": "c", "gain": -Infinity}\n]'
    assert [request.prompt for request in schedule(text).requests] == ["a b", "c"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("3/4/2024 11:59:58 PM", "3/5/2024 12:00:02 AM"),
        ("04/03/2024 23:59:58", "05/03/2024 00:00:02"),
        ("31.01.2024 23:59:58", "01.02.2024 00:00:02"),
        ("2024-03-04 23:59:58", "2024-03-05T01:00:02+01:00"),
    ],
)
def test_dates_are_read_as_spreadsheets_write_them(schedule, first, second):
    found = schedule(f"TIMESTAMP,ContextTokens,GeneratedTokens\n{first},5,6\n{second},7,8\n")
    assert [request.due_s for request in found.requests] == [0, 4]


@pytest.mark.parametrize("rows", ['"2,051",3\n"1,000",4', "2.051;3\n1.000;4"])
def test_a_length_is_whole_so_its_mark_groups_thousands(schedule, rows):
    header = "input_length;output_length" if ";" in rows else "input_length,output_length"
    found = schedule(f"{header}\n{rows}\n")
    assert [len(request.prompt.split()) for request in found.requests] == [2051, 1000]


@pytest.mark.parametrize(
    "text",
    [
        "input_length,output_length\n5,6\n7,\n9,10\n",
        '{"isl": 0, "input_length": 5, "output_length": 6}\n'
        '{"input_length": 7, "output_length": NaN}\n{"input_length": 9, "output_length": 10}\n',
    ],
)
def test_a_traced_request_with_no_output_length_is_skipped_with_a_note(schedule, text):
    found = schedule(text)
    assert [request.output_tokens for request in found.requests] == [6, 10]
    assert any(note.startswith("1 row was skipped") for note in found.notes)
