import pytest

from perfci.errors import BadInput
from perfci.suite.fingerprint import fingerprint
from perfci.suite.reader import parse_suite

SUITE = """
[targets.server]
kind = "command"
command = "serve --port {port}"
[scenarios.chat]
subject = "server"
[scenarios.chat.workload]
"""


def read(keys):
    return parse_suite(SUITE + keys, "perfci.toml", None)


def fingerprint_with(keys):
    suite = read(keys)
    return fingerprint(suite.scenarios["chat"], suite.targets)


def test_a_body_keeps_its_letter_case_and_nested_tables():
    workload = read('body.Schema.minItems = 2\nomit = "ignore_eos"').scenarios["chat"].workload
    assert (workload.body, workload.omit) == ({"Schema": {"minItems": 2}}, ("ignore_eos",))


def test_a_renewed_secret_keeps_its_series_and_another_route_does_not():
    assert fingerprint_with('headers.X-Api-Key = "a"') == fingerprint_with(
        'headers.X-Api-Key = "b"'
    )
    assert fingerprint_with('headers.X-Route = "a"') != fingerprint_with('headers.X-Route = "b"')


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("body.since = 2024-01-02", "workload.body: holds 2024-01-02, which JSON cannot carry"),
        ('headers = ["Authorization: hunter2"]', "workload.headers: must be a table"),
        ('headers.Authorization = ["hunter2"]', "workload.headers: gives Authorization a value"),
    ],
)
def test_a_fault_names_its_key_and_quotes_no_header(keys, words):
    with pytest.raises(BadInput, match=words) as refusal:
        read(keys)
    assert "hunter2" not in str(refusal.value)
