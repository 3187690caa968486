"""Let untrusted code look up names, though its datagrams stay in its own network namespace.

Each of the host's IPv4 name servers gets a stand-in at the same address in there, which passes
questions on. TCP would need none, but many name servers do not answer on it.
"""

import contextlib
import fcntl
import os
import re
import socket
import struct
import threading
from pathlib import Path

from perfci.system.firewall.seccomp import checked, libc

PORT = 53
ANSWER_TIMEOUT_S = 10
_MAX_DATAGRAM_BYTES = 2**16
# From linux/nsfs.h.
_GET_OWNER = 0xB701
# From linux/rtnetlink.h: create a route, in the local table, that ends at the loopback interface.
_NEW_ROUTE, _REQUEST_AND_CREATE, _LOCAL_TABLE, _HOST_SCOPE, _LOCAL = 24, 0x401, 255, 254, 2
_DESTINATION, _INTERFACE, _LOOPBACK_INTERFACE = 1, 4, 1


def name_servers() -> list[str]:
    settings = Path("/etc/resolv.conf")
    text = settings.read_text(errors="replace") if settings.exists() else ""
    return re.findall(r"^nameserver\s+([\da-fA-F]*[.:][\da-fA-F.:]+)", text, re.MULTILINE)


def answer_lookups_in(namespace: Path) -> None:
    """Start the stand-ins, unless another user owns the namespace, as with Docker's."""
    addresses = [each for each in dict.fromkeys(name_servers()) if ":" not in each]
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            # Only a process with one thread may enter a user namespace.
            if os.fork() == 0:
                try:
                    _listen_in(namespace, addresses, theirs)
                finally:
                    os._exit(0)
        descriptors = socket.recv_fds(ours, 1, len(addresses))[1]
    for descriptor in descriptors:
        stand_in = socket.socket(fileno=descriptor)
        threading.Thread(target=_serve, args=[stand_in], daemon=True).start()


def _listen_in(namespace: Path, addresses: list[str], parent: socket.socket) -> None:
    if namespace.samefile("/proc/self/ns/net"):
        return
    network = os.open(namespace, os.O_RDONLY)
    # This fails for root, whose sandbox has no user namespace of its own, and who needs none.
    libc.setns(fcntl.ioctl(network, _GET_OWNER), 0)
    checked(libc.setns(network, 0))
    stand_ins = []
    for address in addresses:
        route = struct.pack("BBxxBxBB4x", socket.AF_INET, 32, _LOCAL_TABLE, _HOST_SCOPE, _LOCAL)
        route += struct.pack("HH4s", 8, _DESTINATION, socket.inet_aton(address))
        route += struct.pack("HHI", 8, _INTERFACE, _LOOPBACK_INTERFACE)
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM) as kernel:
            kernel.send(
                struct.pack("IHH8x", 16 + len(route), _NEW_ROUTE, _REQUEST_AND_CREATE) + route
            )
        stand_ins.append(socket.socket(type=socket.SOCK_DGRAM))
        stand_ins[-1].bind((address, PORT))
    socket.send_fds(parent, [b"."], [each.fileno() for each in stand_ins])


def _serve(stand_in: socket.socket) -> None:
    while True:
        question = stand_in.recvfrom(_MAX_DATAGRAM_BYTES)
        threading.Thread(target=_pass_on, args=[stand_in, *question], daemon=True).start()


def _pass_on(stand_in: socket.socket, question: bytes, asker: tuple[str, int]) -> None:
    with contextlib.suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as server:
        server.settimeout(ANSWER_TIMEOUT_S)
        server.connect(stand_in.getsockname())
        server.send(question)
        stand_in.sendto(server.recv(_MAX_DATAGRAM_BYTES), asker)
