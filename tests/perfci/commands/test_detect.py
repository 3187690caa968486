import json

import pytest

LINES = """\
{"id": "tpot", "values": [20, 20, null, 20, 20, Infinity, 22, 22, 22, 22]}
{"id": "errors", "values": [0, 0, 0, 0, 3, 3, 3, 3]}
{"id": "new\\u001b", "values": []}
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "series.jsonl").write_text(LINES)
    return tmp_path / "series.jsonl"


def test_json_gives_each_change_with_its_levels(perfci, file):
    done = perfci("detect", file, "--json")
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout)["series"] == [
        {"id": "tpot", "changes": [{"index": 6, "before": 20, "after": 22, "change_pct": 10}]},
        {"id": "errors", "changes": [{"index": 4, "before": 0, "after": 3, "change_pct": None}]},
        {"id": "new\x1b", "changes": []},
    ]


def test_text_gives_a_line_to_each_change(perfci, file):
    assert perfci("detect", file).stdout.splitlines() == [
        "tpot: at index 6, from 20 to 22 (+10.0%)",
        "errors: at index 4, from 0 to 3",
        '"new\\u001b": no change found',
    ]


def test_a_bad_line_is_bad_input_and_nothing_is_printed(perfci, file):
    file.write_text(LINES + "oops\n")
    done = perfci("detect", file, "--json")
    assert (done.returncode, done.stdout) == (2, "")
    assert "series.jsonl: line 4: not JSON" in done.stderr
