import pytest

from perfci.system.api_client import Refused, ServiceUnavailable
from workers.daemon.main import take_slot


class Service:
    """Answers each call with the next fault, and then takes everything."""

    def __init__(self, *faults):
        self.faults, self.taken = list(faults), []

    def call(self, method, path, content):
        if self.faults and (fault := self.faults.pop(0)):
            raise fault
        self.taken.append((path, content.read()))


def test_uploads_outlast_an_outage_and_a_restart_in_order(tmp_path):
    log = tmp_path / "server.log"
    log.write_bytes(b"ready")
    service = Service(None, ServiceUnavailable("down"))
    with take_slot("box") as slot:
        slot.spool.add("runs/1/first", "1")
        slot.spool.add("runs/1/files/server.log", log)
        log.unlink()
        with pytest.raises(ServiceUnavailable):
            slot.spool.send(service)

    with take_slot("box") as restarted:
        restarted.spool.add("runs/1/result", "3")
        restarted.spool.send(service)

    assert restarted.identity == slot.identity
    assert service.taken == [
        ("runs/1/first", b"1"),
        ("runs/1/files/server.log", b"ready"),
        ("runs/1/result", b"3"),
    ]


def test_an_upload_that_is_refused_holds_up_no_other():
    service = Service(Refused("not yours"))
    with take_slot("box") as slot:
        slot.spool.add("refused", "")
        slot.spool.add("next", "")

        slot.spool.send(service)

    assert service.taken == [("next", b"")]


def test_two_workers_in_one_home_are_two_workers():
    with take_slot("box") as first, take_slot("box") as second:
        assert first.identity != second.identity
        assert (first.name, second.name) == ("box", "box #2")
