"""Which calls the firewall takes over, and its answer to each."""

import contextlib
import errno
import os
import queue
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from perfci.system.firewall.incoming import Gate, may_filter_tcp
from perfci.system.firewall.name_service import answer_lookups_in
from perfci.system.firewall.outgoing import connect_for
from perfci.system.firewall.seccomp import Syscall, SyscallRule, calls_at, intercept

# Sockets that are made and never used would otherwise pile up.
MAX_UNUSED_SOCKETS = 512
_FAMILIES = (socket.AF_INET, socket.AF_INET6)
_INTEGER = 0xFFFFFFFF
# With this flag a send opens a connection. The table gives the place of each call's flags.
_MSG_FASTOPEN = 0x20000000
_FLAGS_AT = {"sendto": 3, "sendmsg": 2, "sendmmsg": 3}


class Firewall(NamedTuple):
    """The tree takes connections only from this host and from `addresses`."""

    # Every address of the hosts that a launch spans, this one included.
    addresses: tuple[str, ...] = ()
    # Given for untrusted code, which then reaches no port of this host but `shared_ports` and
    # those that its own run listens on. The run's supervisors list those in this folder. The
    # code must have an empty network namespace, where any socket that it makes itself is useless.
    listeners_folder: str | None = None
    shared_ports: tuple[int, ...] = ()
    # Where a container's runtime hands over the calls. Otherwise they are the command's own.
    runtime_socket: str | None = None

    @property
    def is_for_untrusted_code(self) -> bool:
        return self.listeners_folder is not None

    @property
    def rules(self) -> list[SyscallRule]:
        rules = [SyscallRule("socket", mask=_INTEGER, value=int(family)) for family in _FAMILIES]
        if self.is_for_untrusted_code or not may_filter_tcp():
            rules += map(SyscallRule, ("bind", "listen", "connect"))
        if self.is_for_untrusted_code:
            rules += [
                SyscallRule(name, True, at, _MSG_FASTOPEN, _MSG_FASTOPEN)
                for name, at in _FLAGS_AT.items()
            ]
            rules.append(SyscallRule("io_uring_setup", refuses=True))
        return rules


def start_firewall(firewall: Firewall) -> None:
    """Guard the container if there is one, or else all that this thread starts from now on."""
    guard, rules = _Guard(firewall), firewall.rules
    if firewall.runtime_socket is None:
        # A seccomp filter binds only its own thread and what that starts later.
        listener: queue.SimpleQueue[int] = queue.SimpleQueue()
        _in_background(lambda: guard.serve(listener.get()))
        listener.put(intercept(rules))
    else:
        server = socket.socket(socket.AF_UNIX)
        server.bind(firewall.runtime_socket)
        server.listen()
        _in_background(guard.serve_runtime, server)


class _Guard:
    def __init__(self, firewall: Firewall) -> None:
        self._firewall, self._gate = firewall, Gate(firewall.addresses)
        # Unfiltered TCP sockets wait here, by inode, until they bind, listen or connect.
        self._unused: dict[int, socket.socket] = {}
        self._with_name_service: set[Path] = set()

    def serve_runtime(self, server: socket.socket) -> None:
        """The runtime sends a listener for the container, and for each command that it adds."""
        while True:
            with contextlib.suppress(OSError), server.accept()[0] as runtime:
                while (received := socket.recv_fds(runtime, 2**16, 1))[0]:
                    for listener in received[1]:
                        _in_background(self.serve, listener)

    def serve(self, listener: int) -> None:
        for call in calls_at(listener):
            with _errors_to_caller(call):
                if call.name == "socket":
                    self._make_socket(call)
                else:
                    self._use_socket(call)

    def _make_socket(self, call: Syscall) -> None:
        family, kind, protocol = (each & _INTEGER for each in call.arguments[:3])
        plain_kind = kind & ~(socket.SOCK_CLOEXEC | socket.SOCK_NONBLOCK)
        is_udp = plain_kind == socket.SOCK_DGRAM and not self._firewall.is_for_untrusted_code
        if plain_kind == socket.SOCK_DGRAM and not is_udp:
            self._provide_name_service(Path(f"/proc/{call.thread_id}/ns/net"))
        if plain_kind != socket.SOCK_STREAM and not is_udp:
            call.resume()
            return
        if not is_udp and protocol not in (0, socket.IPPROTO_TCP):
            # A filter does not hold for multipath TCP, whose users then fall back on plain TCP.
            call.end(errno.EPROTONOSUPPORT)
            return
        with socket.socket(family, kind, protocol) as made:
            if is_udp or may_filter_tcp():
                self._gate.attach_filter(made)
            else:
                self._keep_until_used(made)
            call.end_with(made.fileno(), kind & socket.SOCK_CLOEXEC)

    def _provide_name_service(self, namespace: Path) -> None:
        if (name := namespace.readlink()) not in self._with_name_service:
            self._with_name_service.add(name)
            answer_lookups_in(namespace)

    def _keep_until_used(self, made: socket.socket) -> None:
        if len(self._unused) >= MAX_UNUSED_SOCKETS:
            self._close_to_others(self._unused.pop(next(iter(self._unused))))
        descriptor = os.dup(made.fileno())
        self._unused[os.fstat(descriptor).st_ino] = socket.socket(fileno=descriptor)

    def _use_socket(self, call: Syscall) -> None:
        inode, folder = call.inode(), self._firewall.listeners_folder
        if unused := self._unused.pop(inode, None):
            if call.name != "connect":
                self._close_to_others(unused)
            unused.close()
        if folder and call.name == "connect":
            # The process that is to accept the connection may make a call while this one waits.
            if call.may_block():
                _in_background(self._connect, call, Path(folder))
            else:
                self._connect(call, Path(folder))
            return
        if folder and call.name == "listen":
            Path(folder, str(inode)).touch()
        call.resume()

    def _close_to_others(self, made: socket.socket) -> None:
        with made:
            try:
                self._gate.require_signatures(made)
            except OSError as error:
                print(
                    f"Error: perfci cannot close a port to other hosts: {error.strerror}. Raise "
                    "`sysctl net.core.optmem_max`, or set PERFCI_PORTS=open to accept the risk",
                    file=sys.stderr,
                    flush=True,
                )
                raise

    def _connect(self, call: Syscall, listeners: Path) -> None:
        shared = self._firewall.shared_ports
        with _errors_to_caller(call):
            connect_for(
                call, lambda port, inode: port in shared or (listeners / str(inode)).exists()
            )
            call.end(0)


@contextlib.contextmanager
def _errors_to_caller(call: Syscall) -> Iterator[None]:
    """Make the intercepted call fail with any error, unless its process has gone."""
    try:
        yield
    except (OSError, OverflowError) as error:
        with contextlib.suppress(OSError):
            call.end(getattr(error, "errno", None) or errno.EINVAL)


def _in_background(job: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=job, args=arguments, daemon=True).start()
