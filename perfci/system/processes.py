"""Process trees that never outlive their owner."""

import contextlib
import fcntl
import json
import os
import random
import socket
import subprocess
import sys
import uuid
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self

import psutil

from perfci.system.firewall.guard import Firewall
from perfci.system.home import home_dir

CLEANUP_TIMEOUT_S = 60

_SUPERVISOR = Path(__file__).with_name("supervisor.py")
# Every process of a tree inherits this, so it can be found even when its supervisor was killed.
_TREE_VARIABLE = "SUPERVISED_TREE_ID"

# Linux hands out ports from 32768 on by itself, and could take one before its server binds it.
# Ray's defaults end below this range, and Kubernetes' node ports start above it.
SERVER_PORTS = range(20_000, 29_000)
MAX_PORT_TRIES = 2000
_recent_ports: deque[int] = deque(maxlen=1000)


class ProcessTree:
    """This starts the command at once, under a supervisor in a session of its own.

    `stop_argv` runs before the tree is signalled. `cleanup_argv` ends what the command started
    outside the tree, such as a container; it runs even if the supervisor is killed.
    `in_sandbox` says that the command is bubblewrap, whose own command is the one to be signalled.
    """

    def __init__(
        self,
        argv: Sequence[str | Path],
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        log_path: Path | None = None,
        stop_grace_s: float = 10,
        stop_argv: Sequence[str] = (),
        cleanup_argv: Sequence[str] = (),
        cores: Collection[int] = (),
        firewall: Firewall | None = None,
        in_sandbox: bool = False,
    ) -> None:
        # After `stop`, this lists the processes that could not be ended, such as those under sudo.
        self.left_running: list[int] = []
        self._cleanup_argv = cleanup_argv
        self._id = uuid.uuid4().hex
        with contextlib.ExitStack() as held, contextlib.ExitStack() as handed_over:
            self._record = home_dir("processes") / self._id
            # Lock the record before naming it, or `reap_leftovers` could take it for abandoned.
            draft = self._record.with_suffix(".new")
            # The record is only a fallback for a killed supervisor, so a full disk is ignored.
            with contextlib.suppress(OSError):
                record = held.enter_context(draft.open("wb", buffering=0))
                fcntl.flock(record, fcntl.LOCK_EX)
                draft.rename(self._record)
                record.write(json.dumps(list(cleanup_argv)).encode())
            held.callback(self._record.unlink, missing_ok=True)
            lifeline, held_end = os.pipe()
            self._lifeline = held.enter_context(os.fdopen(held_end, "wb"))
            handed_over.callback(os.close, lifeline)
            read_end, report = os.pipe()
            os.set_blocking(read_end, False)
            self._report = held.enter_context(os.fdopen(read_end, "rb"))
            handed_over.callback(os.close, report)
            log = handed_over.enter_context(log_path.open("ab")) if log_path else None
            orders = {
                "lifeline": lifeline,
                "report": report,
                "grace_s": stop_grace_s,
                "stop_argv": list(stop_argv),
                "cleanup_argv": list(cleanup_argv),
                "cores": list(cores),
                "firewall": firewall,
                "in_sandbox": in_sandbox,
            }
            self._supervisor = subprocess.Popen(
                [sys.executable, "-I", "-S", _SUPERVISOR, json.dumps(orders), *argv],
                env={**(os.environ if env is None else env), _TREE_VARIABLE: self._id},
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lifeline, report],
                start_new_session=True,
            )
            self._held = held.pop_all()

    @property
    def pid(self) -> int:
        """The supervisor's id. The command and all that it starts are its descendants."""
        return self._supervisor.pid

    def poll(self) -> int | None:
        """Return the exit status (128 + N for signal N) once the whole tree has ended."""
        return self._supervisor.poll()

    def wait(self, timeout_s: float) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._supervisor.wait(timeout_s)
        return self.poll()

    def cpu_s(self) -> float:
        return cpu_s_of(_descendants(self.pid))

    def ask_to_stop(self, grace_s: float | None = None) -> None:
        """`grace_s` replaces the time that was allowed between SIGTERM and SIGKILL."""
        if not self._lifeline.closed:
            if grace_s is not None:
                with contextlib.suppress(BrokenPipeError):
                    os.write(self._lifeline.fileno(), str(grace_s).encode())
            self._lifeline.close()
            # A fork of this process may hold the pipe open too.
            self._supervisor.terminate()

    def stop(self) -> None:
        """Return once no process of the tree is left, except those in `left_running`."""
        if self._report.closed:
            return
        self.ask_to_stop()
        if self._supervisor.wait() < 0:
            _clean_up(self._cleanup_argv)
            _kill_trees({self._id})
        self.left_running = [int(pid) for pid in (self._report.read() or b"").split()]
        self._held.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def reap_leftovers() -> int:
    """Kill trees whose owner is gone, and return how many processes that was."""
    abandoned = [record for record in home_dir("processes").iterdir() if _is_abandoned(record)]
    for record in abandoned:
        # An owner that died while writing leaves its record empty.
        with contextlib.suppress(OSError, ValueError):
            _clean_up(json.loads(record.read_bytes()))
    killed = _kill_trees({record.name for record in abandoned}) if abandoned else 0
    for record in abandoned:
        record.unlink(missing_ok=True)
    return killed


def descendants_of(root_pids: Iterable[int]) -> list[psutil.Process]:
    return list(dict.fromkeys(each for pid in root_pids for each in _descendants(pid)))


def cpu_s_of(processes: Iterable[psutil.Process]) -> float:
    """Return their CPU time so far, with that of the children that they have reaped."""
    total_s = 0.0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            total_s += sum(process.cpu_times()[:4])
    return total_s


def process_label(pid: int) -> str:
    """Return a process's id and name, but not its command line, which may hold a secret."""
    try:
        return f"{pid} ({psutil.Process(pid).name()})"
    except psutil.Error:
        return str(pid)


def free_port() -> int:
    """Return a loopback port that is free now and that this process has not handed out lately."""
    for port in random.SystemRandom().sample(SERVER_PORTS, MAX_PORT_TRIES):
        if port not in _recent_ports:
            with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
                _recent_ports.append(port)
                return port
    raise OSError(f"no port from {SERVER_PORTS[0]} to {SERVER_PORTS[-1]} is free")


def _is_abandoned(record: Path) -> bool:
    if record.suffix:
        return False
    try:
        with record.open() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def _clean_up(argv: Sequence[str]) -> None:
    if argv:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(argv, capture_output=True, timeout=CLEANUP_TIMEOUT_S)


def _descendants(pid: int) -> list[psutil.Process]:
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return []


def _kill_trees(tree_ids: set[str]) -> int:
    killed: set[psutil.Process] = set()
    # Repeat, since a process may fork between being found and being killed.
    while members := _members_of(tree_ids) - killed:
        for process in members:
            with contextlib.suppress(psutil.Error):
                process.kill()
        killed |= members
    psutil.wait_procs(killed, timeout=5)
    return len(killed)


def _members_of(tree_ids: set[str]) -> set[psutil.Process]:
    members: set[psutil.Process] = set()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get(_TREE_VARIABLE) in tree_ids:
                # Ray's workers overwrite their environment to set a title.
                members.update([process, *_descendants(process.pid)])
    return members
