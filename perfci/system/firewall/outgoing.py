"""Make untrusted code's connections for it, unless they lead to one of the host's own ports.

A call is never checked and then resumed, since another thread could change its address between.
"""

import contextlib
import errno
import os
import socket
import struct
from collections.abc import Callable, Iterator
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from perfci.system.firewall import name_service
from perfci.system.firewall.seccomp import Syscall, checked, libc

_MAX_ADDRESS_BYTES = 128
# A cloud's metadata service, which hands out the host's credentials, is link-local or in one of
# these, which are AWS's, Google's, Alibaba's and Azure's.
_METADATA_NETWORKS = tuple(
    map(ip_network, ("fd00:ec2::/32", "fd20:ce::254", "100.100.100.200", "168.63.129.16"))
)
# From linux/sock_diag.h and linux/inet_diag.h.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _REQUEST, _INODE_AT = 4, 20, 1, 84
_ANY = 0xFFFFFFFF
# From linux/openat2.h.
_OPENAT2, _RESOLVE_IN_ROOT = 437, 0x10

_Address = IPv4Address | IPv6Address


def connect_for(call: Syscall, may_reach: Callable[[int, int], bool]) -> None:
    """`may_reach` is given a port of this host, and the inode of the socket that listens there."""
    if call.arguments[2] > _MAX_ADDRESS_BYTES:
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
    where = call.read_memory(call.arguments[1], call.arguments[2])
    with contextlib.ExitStack() as held:
        descriptor = call.copy_descriptor()
        held.callback(os.close, descriptor)
        own = held.enter_context(socket.socket(fileno=os.dup(descriptor)))
        family = struct.unpack_from("H", where.ljust(2))[0]
        if family == socket.AF_UNIX and (path := where[2:].partition(b"\0")[0]):
            opened = held.enter_context(_opened_in_sandbox(call.thread_id, path))
            where = where[:2] + b"/proc/self/fd/%d\0" % opened
        # Its other sockets are in its own namespace, which has no way out.
        elif own.type == socket.SOCK_STREAM and family in (socket.AF_INET, socket.AF_INET6):
            if not _is_allowed(*_destination(family, where), may_reach):
                raise OSError(errno.ECONNREFUSED, os.strerror(errno.ECONNREFUSED))
            where = _with_loopback_for_any(family, where)
        checked(libc.connect(descriptor, where, len(where)))


def _address_bytes(family: int) -> slice:
    return slice(4, 8) if family == socket.AF_INET else slice(8, 24)


def _with_loopback_for_any(family: int, where: bytes) -> bytes:
    """Replace 0.0.0.0 with loopback, or the kernel would pick an address that was not checked."""
    address, part = _destination(family, where)[0], _address_bytes(family)
    is_mapped = family == socket.AF_INET6 and address.version == 4
    packed = address.packed.rjust(6, b"\xff").rjust(16, b"\0") if is_mapped else address.packed
    return where[: part.start] + packed + where[part.stop :]


def _destination(family: int, where: bytes) -> tuple[_Address, int]:
    address = ip_address(where.ljust(24, b"\0")[_address_bytes(family)])
    if isinstance(address, IPv6Address):
        address = address.ipv4_mapped or address
    if address.is_unspecified:
        address = ip_address("127.0.0.1" if address.version == 4 else "::1")
    return address, int.from_bytes(where[2:4])


def _is_allowed(address: _Address, port: int, may_reach: Callable[[int, int], bool]) -> bool:
    if port == name_service.PORT and str(address) in name_service.name_servers():
        return True
    if address.is_link_local or any(address in each for each in _METADATA_NETWORKS):
        return False
    return not _is_this_host(address) or may_reach(port, _listener_inode(address, port))


def _family_of(address: _Address) -> socket.AddressFamily:
    return socket.AF_INET if address.version == 4 else socket.AF_INET6


def _is_this_host(address: _Address) -> bool:
    with socket.socket(_family_of(address), socket.SOCK_DGRAM) as probe:
        try:
            probe.bind((str(address), 0))
        except OSError as error:
            return error.errno != errno.EADDRNOTAVAIL
    return True


def _listener_inode(address: _Address, port: int) -> int:
    """Ask the kernel which socket would take this connection. Return 0 for none."""
    query = struct.pack("BB2xI", _family_of(address), socket.IPPROTO_TCP, _ANY)
    query += struct.pack("!H2x16s20xII", port, address.packed, _ANY, _ANY)
    header = struct.pack("IHH8x", 16 + len(query), _SOCK_DIAG_BY_FAMILY, _REQUEST)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(header + query)
        answer = kernel.recv(2**12)
    is_found = struct.unpack_from("4xH", answer)[0] == _SOCK_DIAG_BY_FAMILY
    return struct.unpack_from("I", answer, _INODE_AT)[0] if is_found else 0


@contextlib.contextmanager
def _opened_in_sandbox(thread_id: int, path: bytes) -> Iterator[int]:
    """Open a path as the caller would find it, so that no link leads out of its sandbox."""
    whole = os.path.join(os.readlink(b"/proc/%d/cwd" % thread_id), path)  # noqa: PTH115, PTH118
    with contextlib.ExitStack() as held:
        root = os.open(f"/proc/{thread_id}/root", os.O_PATH)
        held.callback(os.close, root)
        how = struct.pack("QQQ", os.O_PATH | os.O_CLOEXEC, 0, _RESOLVE_IN_ROOT)
        opened = checked(libc.syscall(_OPENAT2, root, whole, how, len(how)))
        held.callback(os.close, opened)
        yield opened
