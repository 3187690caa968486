"""Whether this host puts launches behind the firewall, and whom that lets through."""

import functools
import ipaddress
import os
import re
import socket
from contextlib import suppress
from pathlib import Path

import psutil

from perfci.errors import BadInput
from perfci.system.firewall.guard import Firewall
from perfci.system.firewall.seccomp import kernel_notifies
from perfci.system.processes import ProcessTree
from perfci.system.settings import choice

PROBE_TIMEOUT_S = 60
_URL = re.compile(r"\b(\w+)://(?:[^/\s@]*@)?([\w.-]+|\[[\da-f:]+\])(?::(\d{1,5}))?")
_USUAL_PORTS = {"http": 80, "https": 443}


@functools.cache
def firewall_available() -> bool:
    """Try the firewall out, since a process may have only one seccomp filter that notifies."""
    if not kernel_notifies():
        return False
    with ProcessTree(
        ["/bin/sh", "-c", ""], firewall=Firewall(), log_path=Path(os.devnull)
    ) as probe:
        return probe.wait(PROBE_TIMEOUT_S) == 0


def guards_ports() -> bool:
    setting = choice("PERFCI_PORTS", "closed", "open", "auto")
    if setting == "closed" and not firewall_available():
        raise BadInput(
            "this host cannot keep other hosts from a server's ports. That takes Linux 5.14 or "
            "later on x86-64 or arm64, with seccomp's notifications. Upgrade it, or set "
            "PERFCI_PORTS=open to accept that whoever reaches a port of Ray's can run code here."
        )
    return setting != "open" and firewall_available()


def host_addresses() -> list[str]:
    """Return the addresses that other hosts may see this one by."""
    addresses = (
        ipaddress.ip_address(each.address)
        for interface in psutil.net_if_addrs().values()
        for each in interface
        if each.family in (socket.AF_INET, socket.AF_INET6)
    )
    return [str(each) for each in addresses if not (each.is_loopback or each.is_link_local)]


@functools.lru_cache(maxsize=1)
def own_ports_in(texts: tuple[str, ...]) -> tuple[int, ...]:
    """Return the ports of this host that URLs in the texts name, such as a package index's."""
    named = {
        (host.strip("[]"), int(port or _USUAL_PORTS.get(scheme, 0)))
        for text in texts
        for scheme, host, port in _URL.findall(text)
    }
    return tuple(sorted({port for host, port in named if port and _is_this_host(host)}))


def _is_this_host(name: str) -> bool:
    with suppress(OSError, ValueError):
        found = {each[4][0] for each in socket.getaddrinfo(name, None)}
        own = host_addresses()
        return any(each in own or ipaddress.ip_address(each).is_loopback for each in found)
    return False
