"""What the firewall adds to a server's requests, and to each connection that the server opens.

A server echoes single bytes over loopback, bare and then behind each kind of firewall. Run it as
root and as another user, whose sockets recent kernels make the firewall close in another way.
"""

import argparse
import socket
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from perfci.system.firewall.guard import Firewall
from perfci.system.processes import ProcessTree, free_port

TIMEOUT_S = 60
SERVER = """
import socket, statistics, sys, time
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
own, spent = socket.create_server(("127.0.0.1", 0)), []
for _ in range(int(sys.argv[2])):
    began = time.perf_counter()
    with socket.socket() as upstream:
        # As in an event loop, the call itself does not block.
        upstream.settimeout(60)
        upstream.connect(own.getsockname())
        spent.append(time.perf_counter() - began)
        own.accept()[0].close()
print(statistics.median(spent) * 1e6, flush=True)
while True:
    with listener.accept()[0] as client:
        client.sendall(client.recv(1))
"""


def measure(firewall: Firewall | None, count: int, log: Path) -> tuple[float, float]:
    """Return the median microseconds of a request on a new connection, and of a call out."""
    port, spent_s = free_port(), []
    argv = [sys.executable, "-S", "-c", SERVER, str(port), str(count)]
    log.write_text("")
    with ProcessTree(argv, log_path=log, firewall=firewall, stop_grace_s=1) as server:
        deadline = time.monotonic() + TIMEOUT_S
        while not log.read_text().endswith("\n") and time.monotonic() < deadline:
            server.wait(0.1)
        for _ in range(count):
            began = time.perf_counter()
            with socket.socket() as client:
                client.settimeout(TIMEOUT_S)
                client.connect(("127.0.0.1", port))
                client.sendall(b".")
                client.recv(1)
            spent_s.append(time.perf_counter() - began)
    return median(spent_s) * 1e6, float(log.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--connections", type=int, default=2000)
    count = parser.parse_args().connections
    with tempfile.TemporaryDirectory() as folder:
        kinds = {"none": None, "a branch's": Firewall(), "a fork's": Firewall((), folder)}
        print(
            "| firewall | a request, µs | a connection that the server opens, µs |\n|---|---|---|"
        )
        for name, firewall in kinds.items():
            request_us, call_us = measure(firewall, count, Path(folder, "log"))
            print(f"| {name} | {request_us:.0f} | {call_us:.0f} |")


if __name__ == "__main__":
    main()
