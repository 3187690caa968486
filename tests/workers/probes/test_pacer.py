import subprocess
import sys

import pytest

from workers.probes.counting.pacer import MAX_TRAILING_STEPS, Pacer

# On a line of input it answers, as a server does with its last token, and then takes more steps.
SERVER = """
import socket, sys

steps = open("steps", "wb", buffering=0)
input()
pacer = socket.socket(socket.AF_UNIX)
pacer.connect("pacer")
print(flush=True)
for _ in range(int(sys.argv[1])):
    pacer.sendall(b".")
    pacer.recv(1)
    steps.write(b".")
input()
"""


def steps_once_settled(folder, trailing_steps):
    argv = [sys.executable, "-c", SERVER, str(trailing_steps)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(argv, cwd=folder, **pipes) as server:
        try:
            with Pacer(folder / "pacer", lambda: [server.pid]) as pacer:
                server.stdin.write(b"\n")
                server.stdout.readline()
                pacer.wait_until_settled(timeout_s=600)
                return (folder / "steps").stat().st_size
        finally:
            server.kill()


@pytest.mark.parametrize("trailing_steps", [0, 1, 40])
def test_a_server_has_settled_only_when_it_has_no_step_left(tmp_path, trailing_steps):
    assert steps_once_settled(tmp_path, trailing_steps) == trailing_steps


def test_a_server_that_never_stops_stepping_is_not_waited_for(tmp_path):
    assert MAX_TRAILING_STEPS - 2 <= steps_once_settled(tmp_path, 10**9) < 10**6
