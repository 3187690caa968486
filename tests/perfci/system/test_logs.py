import json
import logging
import sys

import pytest

from perfci.errors import BadInput
from perfci.system.logs import JsonFormatter, log_config


def entry_of(message, *args, **more):
    record = logging.makeLogRecord({"msg": message, "args": args, **more})
    [line] = JsonFormatter().format(record).splitlines()
    return json.loads(line)


@pytest.mark.parametrize(
    ("message", "run"),
    [
        ("run %d: attempt 2 started", 17),
        ("Internal Server Error: /api/v1/runs/%d/attempts/2/trial", 17),
        ("delivery %d will be tried again", None),
    ],
)
def test_an_entry_about_a_run_has_its_id_as_a_field(message, run):
    assert entry_of(message, 17).get("run") == run


def test_a_traceback_stays_on_its_entrys_line():
    try:
        raise KeyError("lost")
    except KeyError:
        entry = entry_of("two\nlines", exc_info=sys.exc_info())
    assert entry["message"] == "two\nlines"
    assert entry["exception"].endswith("KeyError: 'lost'")


def test_an_unknown_format_is_refused(monkeypatch):
    monkeypatch.setenv("PERFCI_LOG_FORMAT", "xml")
    with pytest.raises(BadInput, match="PERFCI_LOG_FORMAT: choose from text, json"):
        log_config()
