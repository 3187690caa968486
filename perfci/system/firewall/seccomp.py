"""Have the kernel pass some of a process's system calls to perfci, and answer them."""

import contextlib
import ctypes
import errno
import fcntl
import os
import re
import select
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from perfci.system.firewall.bpf import LOAD_WORD, Equals, Program, when

_NAMES = ("seccomp", "socket", "bind", "listen", "connect", "sendto", "sendmsg", "sendmmsg")
# By machine: its audit code, and the numbers of those calls.
_MACHINES = {
    "x86_64": (0xC000003E, (317, 41, 49, 50, 42, 44, 46, 307)),
    "aarch64": (0xC00000B7, (277, 198, 200, 201, 203, 206, 211, 269)),
}
_ON_EVERY_MACHINE = {"io_uring_setup": 425, "pidfd_getfd": 438}
# Set in the numbers of x86-64's second table of calls.
_X32_BIT = 0x40000000

# From linux/seccomp.h and linux/prctl.h.
_SET_MODE_FILTER, _NO_NEW_PRIVS = 1, 38
_ALLOW, _NOTIFY, _REFUSE = 0x7FFF0000, 0x7FC00000, 0x00050000 | errno.EPERM
# Without _SPEC_ALLOW, older kernels would slow the process with a defence against speculation.
_NEW_LISTENER, _SPEC_ALLOW = 8, 4
# Since Linux 5.19. Without it, a signal makes a call that is being answered fail with EINTR.
_WAIT_KILLABLE = 32
_RECEIVE, _SEND, _IS_VALID, _ADD_FD = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_CONTINUE, _ADD_AND_SEND = 1, 2
_NUMBER_AT, _MACHINE_AT, _ARGUMENTS_AT = 0, 4, 16
_NOTIFICATION = struct.Struct("QI4xi12x6Q")

# A container's profile replaces the runtime's own, which refuses these too.
_REFUSED_IN_CONTAINERS = ("add_key", "bpf", "io_uring_setup", "keyctl", "setns", "unshare")
_MASKED = "SCMP_CMP_MASKED_EQ"

libc = ctypes.CDLL(None, use_errno=True)


class SyscallRule(NamedTuple):
    """A rule applies if the masked argument at `position` equals `value`: by default, always."""

    call: str
    refuses: bool = False
    position: int = 0
    mask: int = 0
    value: int = 0


class Syscall(NamedTuple):
    """A system call whose thread waits for an answer."""

    listener: int
    id: int
    thread_id: int
    name: str
    arguments: tuple[int, ...]

    def resume(self) -> None:
        fcntl.ioctl(self.listener, _SEND, struct.pack("QqiI", self.id, 0, 0, _CONTINUE))

    def end(self, error_number: int) -> None:
        fcntl.ioctl(self.listener, _SEND, struct.pack("QqiI", self.id, 0, -error_number, 0))

    def end_with(self, descriptor: int, flags: int) -> None:
        answer = struct.pack("QIIII", self.id, _ADD_AND_SEND, descriptor, 0, flags)
        fcntl.ioctl(self.listener, _ADD_FD, answer)

    def inode(self) -> int:
        """Return the inode of the socket in the first argument. This needs no right to ptrace."""
        return Path(f"/proc/{self.thread_id}/fd/{self.arguments[0]}").stat().st_ino

    def may_block(self) -> bool:
        info = Path(f"/proc/{self.thread_id}/fdinfo/{self.arguments[0]}").read_bytes()
        return not int(re.findall(rb"flags:\s+(\d+)", info)[0], 8) & os.O_NONBLOCK

    def copy_descriptor(self) -> int:
        """Return a descriptor of perfci's own for the one in the first argument."""
        status = Path(f"/proc/{self.thread_id}/status").read_bytes()
        process = os.pidfd_open(int(re.findall(rb"\nTgid:\s+(\d+)", status)[0]))
        try:
            return checked(libc.syscall(_numbers()["pidfd_getfd"], process, self.arguments[0], 0))
        finally:
            os.close(process)

    def read_memory(self, address: int, size: int) -> bytes:
        with Path(f"/proc/{self.thread_id}/mem").open("rb", buffering=0) as memory:
            # Check that the call still waits, since the id of a thread that ended may be reused.
            fcntl.ioctl(self.listener, _IS_VALID, struct.pack("Q", self.id))
            return os.pread(memory.fileno(), size, address)


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def kernel_notifies() -> bool:
    """Linux 5.14 is the first to add a descriptor and answer the call in one step."""
    system = os.uname()
    is_known = system.sysname == "Linux" and system.machine in _MACHINES
    return is_known and _kernel_release() >= (5, 14)


def _kernel_release() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))


def intercept(rules: Sequence[SyscallRule]) -> int:
    """Apply the rules to this thread and all that it starts later. Return the calls' listener."""
    is_native = Equals(LOAD_WORD, _MACHINE_AT, _MACHINES[os.uname().machine][0])
    program = []
    for name, refuses, position, mask, value in rules:
        is_call = Equals(LOAD_WORD, _NUMBER_AT, _numbers()[name])
        has_argument = Equals(LOAD_WORD, _ARGUMENTS_AT + 8 * position, value, mask)
        program.append(when([is_native, is_call, has_argument], _REFUSE if refuses else _NOTIFY))
    program.append(when([is_native, Equals(LOAD_WORD, _NUMBER_AT, 0, _X32_BIT)], _ALLOW))
    # 32-bit calls have other numbers and would evade a refusal, so refuse them all too.
    compiled = Program(program, _REFUSE if any(rule.refuses for rule in rules) else _ALLOW)
    flags = _NEW_LISTENER | _SPEC_ALLOW | (_WAIT_KILLABLE if _kernel_release() >= (5, 19) else 0)
    call = (_numbers()["seccomp"], _SET_MODE_FILTER, flags, compiled.header)
    if (listener := libc.syscall(*call)) >= 0:
        return int(listener)
    # A user other than root may install a filter only after giving up setuid programs like sudo.
    libc.prctl(_NO_NEW_PRIVS, 1, 0, 0, 0)
    return checked(libc.syscall(*call))


def container_profile(rules: Sequence[SyscallRule], listener_path: str) -> dict[str, object]:
    """Return the same rules for Docker or Podman, which sends the listener to that Unix socket."""
    refused = (SyscallRule(name, refuses=True) for name in _REFUSED_IN_CONTAINERS)
    calls = [
        {
            "names": [name],
            "action": "SCMP_ACT_ERRNO" if refuses else "SCMP_ACT_NOTIFY",
            "args": [{"index": position, "value": mask, "valueTwo": value, "op": _MASKED}]
            if mask
            else [],
        }
        for name, refuses, position, mask, value in dict.fromkeys([*rules, *refused])
    ]
    return {"defaultAction": "SCMP_ACT_ALLOW", "listenerPath": listener_path, "syscalls": calls}


def calls_at(listener: int) -> Iterator[Syscall]:
    """Yield each call, until no process is left to make one."""
    names = {number: name for name, number in _numbers().items()}
    poller = select.poll()
    poller.register(listener, select.POLLIN)
    while poller.poll()[0][1] & (select.POLLIN | select.POLLERR):
        notification = bytearray(_NOTIFICATION.size)
        # The caller may be killed or interrupted at any moment.
        with contextlib.suppress(OSError):
            fcntl.ioctl(listener, _RECEIVE, notification)
            call_id, thread_id, number, *arguments = _NOTIFICATION.unpack(notification)
            # The first and the third are 32-bit values in every call that is intercepted.
            arguments[0], arguments[2] = arguments[0] & 0xFFFFFFFF, arguments[2] & 0xFFFFFFFF
            yield Syscall(listener, call_id, thread_id, names[number], tuple(arguments))
    os.close(listener)


def _numbers() -> dict[str, int]:
    return dict(zip(_NAMES, _MACHINES[os.uname().machine][1], strict=True)) | _ON_EVERY_MACHINE
