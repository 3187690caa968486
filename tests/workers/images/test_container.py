import os
from types import SimpleNamespace

from workers.images.container import Container


def container_with(states, client_status=None):
    """The runtime gives these answers in turn."""
    answers = iter(states)
    runtime = SimpleNamespace(inspect=lambda kind, name: next(answers))
    client = SimpleNamespace(poll=lambda: client_status)
    return Container(SimpleNamespace(runtime=runtime), "perfci-0", client)


def test_the_monitor_is_found_when_asked_for_before_the_container_runs():
    states = [None, {"State": {"Pid": 0}}, {"State": {"Pid": os.getpid()}}]
    assert container_with(states).monitor_pid == os.getppid()


def test_a_container_that_never_started_has_no_monitor():
    assert container_with([], client_status=125).monitor_pid is None
