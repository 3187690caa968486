import pytest

from perfci.errors import BadInput
from perfci.formats import series as series_file
from perfci.formats.series import NamedSeries, read_series

LINES = '{"id": "é", "values": [1, null, 2.5]}\n{"id": 7, "values": [], "unit": "ms"}\n'


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, encoding="utf-8"):
        (tmp_path / "s.jsonl").write_bytes(text.encode(encoding))
        return read_series(tmp_path / "s.jsonl")

    return write_and_read


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (LINES, "utf-8"),
        (LINES, "utf-8-sig"),
        (LINES.replace("\n", "\r\n\r\n"), "utf-16"),
        (LINES.replace(", ", ",\n  "), "utf-8"),
        (LINES.replace("\n", "\n\ufeff"), "utf-8"),
        (LINES.replace("id", "ID").replace("values", "Values"), "utf-8"),
        (LINES.replace("2.5", '"2.5"'), "utf-8"),
        ("[" + LINES.replace("\n", ",", 1) + "]", "utf-8"),
    ],
)
def test_files_read_alike_however_they_were_saved(read, text, encoding):
    assert read(text, encoding) == [NamedSeries("é", (1, None, 2.5)), NamedSeries(7, ())]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "holds no series"),
        (LINES + '{"id": "a", "values": [1, 2', "line 3: not JSON"),
        (LINES + '\n{"values": []}', 'line 4: "id" is missing'),
        ('{"id": null, "values": []}', '"id" is null'),
        ('{"id": "a"}', '"values" is missing'),
        ('{"id": "a", "values": 3}', '"values" is 3'),
        ('{"id": "a", "values": [1, "1,5"]}', r'values\[1\] is "1,5"'),
        ('{"id": "a", "values": [true]}', r"values\[0\] is true"),
        ('{"id": "a", "values": [[1]]}', r"values\[0\] is a list"),
        ("[1, 2]", "item 1: 1 is not a series"),
        pytest.param("[" * 200_000, "nested too deeply", id="nested"),
        pytest.param("9" * 5000, "too many digits", id="digits"),
    ],
)
def test_a_fault_is_named_with_its_place(read, text, message):
    with pytest.raises(BadInput, match=f"s.jsonl: .*{message}"):
        read(text)


def test_a_series_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(series_file, "MAX_VALUES", 2)
    with pytest.raises(BadInput, match="limit of 2 values"):
        read(LINES)
