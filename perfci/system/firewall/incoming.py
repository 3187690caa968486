"""Close a socket to all hosts but a launch's own, whatever address it is bound to."""

import functools
import os
import socket
import struct
from collections.abc import Iterator, Sequence
from ipaddress import IPv4Network, IPv6Network, ip_network

from perfci.system.firewall.bpf import LOAD_BYTE, LOAD_HALF, LOAD_WORD, Equals, Program, when
from perfci.system.firewall.name_service import name_servers

# From linux/filter.h. Offsets that are not negative count from the TCP or UDP header.
_SO_ATTACH_FILTER, _ACCEPT, _DROP = 26, 0xFFFFFFFF, 0
_IP_HEADER, _INTERFACE, _LOOPBACK_INTERFACE = -0x100000, -0x1000 + 8, 1
_SOURCE_AT_BY_IP_VERSION = {4: 12, 6: 8}
_TCP_FLAGS_AT, _SYN, _ACK = 13, 0x02, 0x10
# From linux/tcp.h.
_TCP_MD5SIG_EXT, _FOR_A_PREFIX = 32, 1
# Routers drop packets from these. The second is wider than ::1 so that fewer keys are needed.
_LOOPBACK_NETWORKS = ("127.0.0.0/8", "::/16")

_Network = IPv4Network | IPv6Network


class Gate:
    def __init__(self, addresses: Sequence[str]) -> None:
        self._addresses = addresses
        # Only the packet that opens a connection is judged, so the launch can still call out.
        not_opening = [
            when([Equals(LOAD_BYTE, _TCP_FLAGS_AT, value, mask)], _ACCEPT)
            for value, mask in ((0, _SYN), (_ACK, _ACK))
        ]
        # What this host sends to any of its own addresses arrives by the loopback interface.
        own = [when([Equals(LOAD_WORD, _INTERFACE, _LOOPBACK_INTERFACE)], _ACCEPT)]
        own += [when(_comes_from(address), _ACCEPT) for address in addresses]
        answers = [when(_comes_from(address), _ACCEPT) for address in name_servers()]
        self._filters = {
            socket.SOCK_STREAM: Program([*not_opening, *own], _DROP),
            socket.SOCK_DGRAM: Program([*own, *answers], _DROP),
        }

    def attach_filter(self, made: socket.socket) -> None:
        made.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, self._filters[made.type].header)

    def require_signatures(self, made: socket.socket) -> None:
        """Have other hosts sign their packets (RFC 2385) with a key that nobody knows.

        This replaces the filter where a TCP socket may have none. The socket can then no longer
        call those hosts either, so it is done only to one that is being bound.
        """
        key = os.urandom(16)
        for network in self._other_hosts:
            address = network.network_address.packed
            if made.family == socket.AF_INET6:
                mapped = address.rjust(6, b"\xff").rjust(16, b"\0")
                where = struct.pack("H6x16s", socket.AF_INET6, mapped)
            elif network.version == 4:
                where = struct.pack("H2x4s", socket.AF_INET, address)
            else:
                continue
            fields = (where, _FOR_A_PREFIX, network.prefixlen, len(key), key)
            made.setsockopt(
                socket.IPPROTO_TCP, _TCP_MD5SIG_EXT, struct.pack("128sBBH4x80s", *fields)
            )

    @functools.cached_property
    def _other_hosts(self) -> list[_Network]:
        own = list(map(ip_network, (*_LOOPBACK_NETWORKS, *self._addresses)))
        return [*_without(ip_network("0.0.0.0/0"), own), *_without(ip_network("::/0"), own)]


@functools.cache
def may_filter_tcp() -> bool:
    """Recent kernels let only a network's administrator put a filter on a TCP socket."""
    with socket.socket() as probe:
        try:
            Gate(()).attach_filter(probe)
        except PermissionError:
            return False
    return True


def _comes_from(address: str) -> list[Equals]:
    source = ip_network(address).network_address
    start = _IP_HEADER + _SOURCE_AT_BY_IP_VERSION[source.version]
    halves = struct.iter_unpack("!H", source.packed)
    return [
        Equals(LOAD_BYTE, _IP_HEADER, source.version << 4, 0xF0),
        *(Equals(LOAD_HALF, start + 2 * index, half) for index, (half,) in enumerate(halves)),
    ]


def _without(whole: _Network, holes: Sequence[_Network]) -> Iterator[_Network]:
    inside = [hole for hole in holes if hole.version == whole.version and hole.overlaps(whole)]
    if not inside:
        yield whole
    elif all(hole.prefixlen > whole.prefixlen for hole in inside):
        for half in whole.subnets():
            yield from _without(half, inside)
