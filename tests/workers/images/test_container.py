import os
from types import SimpleNamespace

import pytest

from workers.images.container import Container, runtime_error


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


# As Docker's client 28 prints a daemon's errors, with the status that it gives each.
FROM_DAEMON = (
    "docker: Error response from daemon: {}\n\nRun 'docker run --help' for more information\n"
)
NOT_CREATED = "OCI runtime create failed: runc create failed: unable to start container process: "
NO_DRIVER = (
    f"{NOT_CREATED}error running prestart hook #0: exit status 1, stdout: , stderr: Auto-detected "
    "mode as 'legacy'\nnvidia-container-cli: initialization error: load library failed: "
    "libnvidia-ml.so.1: cannot open shared object file: no such file or directory: unknown"
)
NO_TOOLKIT = 'could not select device driver "" with capabilities: [[gpu]]'
NO_PROGRAM = f'{NOT_CREATED}exec: "serve": executable file not found in $PATH: unknown'
BAD_OPTION = "unknown flag: --bogus\n\nUsage:  docker run [OPTIONS] IMAGE [COMMAND] [ARG...]\n"


@pytest.mark.parametrize(
    ("status", "log", "error"),
    [
        (127, FROM_DAEMON.format(NO_DRIVER), NO_DRIVER.replace("\n", " ")),
        (126, FROM_DAEMON.format(NO_DRIVER), NO_DRIVER.replace("\n", " ")),
        (125, FROM_DAEMON.format(NO_TOOLKIT), NO_TOOLKIT),
        (125, f"docker: {NO_TOOLKIT}.\nSee 'docker run --help'.\n", NO_TOOLKIT),
        (125, BAD_OPTION, "unknown flag: --bogus"),
        (127, FROM_DAEMON.format(NO_PROGRAM), None),
        (127, "Error: no such model\nsh: 1: serve: not found\n", None),
        (1, FROM_DAEMON.format(NO_TOOLKIT), None),
    ],
)
def test_the_runtimes_own_error_is_told_from_the_images(status, log, error):
    assert runtime_error(status, log) == error
