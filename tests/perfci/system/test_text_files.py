import pytest

from perfci.errors import BadInput
from perfci.system.text_files import decode_text, encoding_of

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
TEXTS = [
    'name = "José Müller"\n',
    "commit;ttft (µs)\na1;1\xa0234,5\n",
    'x = "“a”" # €\n',
    "a==1.2\n",
]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("text", TEXTS)
def test_text_reads_the_same_however_it_was_saved(text, encoding):
    assert decode_text(text.replace("\n", "\r\n").encode(encoding), "given") == text


@pytest.mark.parametrize("text", ["", "Привет", "语言模型 🙂", "\x1b[31m██\x1b[0m\x08\x08 é"])
def test_utf_8_reads_whatever_it_holds(text):
    assert decode_text(text.encode(), "given") == text


@pytest.mark.parametrize("data", [b"\x89PNG\0\0", b"caf\x81\x8d!!", bytes(range(255))])
def test_what_cannot_be_decoded_is_refused_by_name(data):
    with pytest.raises(BadInput, match=r"notes\.txt: not a text file"):
        decode_text(data, "notes.txt")


def test_the_start_of_a_file_may_end_inside_a_character():
    whole = '{"name": "déjà vu 语言"}'.encode("utf-8-sig")
    assert whole.decode(encoding_of(whole[:-3])) == '{"name": "déjà vu 语言"}'
