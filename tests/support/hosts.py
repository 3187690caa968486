"""Two hosts on this machine: network namespaces that reach each other and nothing else."""

import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from perfci.system.processes import ProcessTree, descendants_of
from tests.support.processes import eventually


@dataclass(frozen=True)
class Host:
    address: str
    pid: int

    def argv(self, *words):
        return ["nsenter", f"--net=/proc/{self.pid}/ns/net", *map(str, words)]

    def ip(self, line):
        subprocess.run(self.argv("ip", *line.split()), check=True)


@contextmanager
def two_hosts():
    if not shutil.which("ip") or subprocess.run(["unshare", "--net", "true"]).returncode:
        pytest.skip("needs iproute2 and the right to make network namespaces")
    with ExitStack() as held:
        hosts = [_new_host(held, f"192.0.2.{number}") for number in (1, 2)]
        hosts[0].ip(f"link add eth0 type veth peer name eth0 netns {hosts[1].pid}")
        for host in hosts:
            for line in (
                f"address add {host.address}/24 dev eth0",
                "link set eth0 up",
                "link set lo up",
            ):
                host.ip(line)
        yield hosts


def _new_host(held, address):
    holder = held.enter_context(ProcessTree(["unshare", "--net", "sleep", "infinity"]))
    (pid,) = eventually(lambda: [each.pid for each in descendants_of([holder.pid])])
    own = Path(f"/proc/{os.getpid()}/ns/net").readlink()
    eventually(lambda: Path(f"/proc/{pid}/ns/net").readlink() != own)
    return Host(address, pid)
