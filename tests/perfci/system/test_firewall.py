"""Real sockets behind the firewall, on hosts that are network namespaces of these tests' own."""

import json
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.hosts import two_hosts
from tests.support.processes import eventually
from workers.workspace.ports import firewall_available
from workers.workspace.sandbox import sandbox_available

pytestmark = pytest.mark.skipif(not firewall_available(), reason="needs Linux 5.14")

# Recent kernels let only root filter a TCP socket, so another user's is closed in another way.
AS_ROOT, AS_A_USER = [], ["setpriv", "--bounding-set=-all"]
EVERY_USER = pytest.mark.parametrize("user", [AS_ROOT, AS_A_USER], ids=["root", "user"])
SECOND_ADDRESSES = ("2001:db8::1", "2001:db8::2")

UNDER_FIREWALL = """
import json, sys
from perfci.system.firewall.guard import Firewall
from perfci.system.processes import ProcessTree
firewall = json.loads(sys.argv[1])
with ProcessTree(sys.argv[2:], firewall=firewall and Firewall(**firewall)) as tree:
    sys.exit(tree.wait(120))
"""
# Port 7001 is on every address of both versions, and 7002 on one.
SERVER = """
import socket, sys, time
both = socket.create_server(("::", 7001), family=socket.AF_INET6, dualstack_ipv6=True)
one = socket.create_server((sys.argv[1], 7002))
datagrams = socket.socket(type=socket.SOCK_DGRAM)
datagrams.bind(("0.0.0.0", 7003))
open(sys.argv[2], "w").close()
while True:
    datagrams.sendto(*datagrams.recvfrom(9))
"""
CLIENT = """
import json, socket, sys
from concurrent.futures import ThreadPoolExecutor
def reaches(place):
    host, port = place
    try:
        if port != 7003:
            return not socket.create_connection((host, port), 1).close()
        with socket.socket(type=socket.SOCK_DGRAM) as datagrams:
            datagrams.settimeout(1)
            datagrams.sendto(b"echo", (host, port))
            return bool(datagrams.recv(9))
    except OSError:
        return False
print(json.dumps(list(ThreadPoolExecutor(9).map(reaches, json.loads(sys.argv[1])))))
"""
EMPTY_NETWORK = ["bwrap", "--dev-bind", "/", "/", "--unshare-net"]


@pytest.fixture
def hosts():
    with two_hosts() as made:
        for host, address in zip(made, SECOND_ADDRESSES, strict=True):
            host.ip(f"address add {address}/64 dev eth0 nodad")
        yield made


def guarded(firewall, *argv):
    return [sys.executable, "-c", UNDER_FIREWALL, json.dumps(firewall), *argv]


def python(code, *arguments):
    return [sys.executable, "-S", "-c", code, *arguments]


@contextmanager
def serving(host, tmp_path, firewall=None, before=(), inside=()):
    ready = tmp_path / f"ready-{host.address}"
    argv = guarded(firewall, *inside, *python(SERVER, host.address, ready))
    with subprocess.Popen(host.argv(*before, *argv)) as server:
        try:
            eventually(ready.exists)
            yield
        finally:
            server.kill()


def reached(host, places, under=lambda argv: argv):
    argv = host.argv(*under(python(CLIENT, json.dumps(places))))
    return json.loads(subprocess.check_output(argv))


def ports_of(host, second_address):
    return [
        (host.address, 7001),
        (second_address, 7001),
        (host.address, 7002),
        (host.address, 7003),
    ]


@EVERY_USER
def test_only_the_host_itself_reaches_a_port_whatever_address_it_has(hosts, tmp_path, user):
    own, other = hosts
    ports = ports_of(own, SECOND_ADDRESSES[0])
    with serving(own, tmp_path, {"addresses": [own.address, SECOND_ADDRESSES[0]]}, user):
        assert reached(own, [*ports, ("127.0.0.1", 7001), ("::1", 7001)]) == [True] * 6
        assert reached(other, ports) == [False] * 4


@EVERY_USER
def test_a_launchs_other_host_reaches_it_by_the_addresses_that_were_named(hosts, tmp_path, user):
    own, other = hosts
    with serving(own, tmp_path, {"addresses": [own.address, other.address]}, user):
        assert reached(other, ports_of(own, SECOND_ADDRESSES[0])) == [True, False, True, True]


@EVERY_USER
def test_a_server_can_still_call_other_hosts(hosts, tmp_path, user):
    own, other = hosts
    places = ports_of(other, SECOND_ADDRESSES[1])[:3]
    with serving(other, tmp_path):
        assert all(reached(own, places, lambda argv: [*user, *guarded({"addresses": []}, *argv)]))


@pytest.mark.skipif(not sandbox_available(), reason="needs bubblewrap")
@pytest.mark.slow
def test_untrusted_code_reaches_other_hosts_and_shared_ports_but_not_the_hosts_own(hosts, tmp_path):
    own, other = hosts
    for host, address in zip(hosts, ("169.254.7.1", "169.254.7.2"), strict=True):
        host.ip(f"address add {address}/24 dev eth0")
    firewall = {"listeners_folder": str(tmp_path), "shared_ports": [7002]}
    own_addresses = ["127.0.0.1", "127.0.0.9", "0.0.0.0", "::1", "::", "::ffff:127.0.0.1"]
    own_addresses += [own.address, SECOND_ADDRESSES[0]]
    closed = [*((each, 7001) for each in own_addresses), ("127.0.0.1", 7003), ("169.254.7.2", 7001)]
    places = [(own.address, 7002), (other.address, 7001), *closed]

    with serving(own, tmp_path), serving(other, tmp_path):
        assert all(reached(own, places))
        found = reached(own, places, lambda argv: guarded(firewall, *EMPTY_NETWORK, *argv))

    assert found == [True, True, *[False] * len(closed)]


@pytest.mark.skipif(not sandbox_available(), reason="needs bubblewrap")
def test_the_processes_of_an_untrusted_run_reach_each_other(hosts, tmp_path):
    own, other = hosts
    firewall = {"addresses": [own.address], "listeners_folder": str(tmp_path)}
    places = [("127.0.0.1", 7001), ("::1", 7001), ("0.0.0.0", 7001), (own.address, 7002)]
    with serving(own, tmp_path, firewall, inside=EMPTY_NETWORK):
        assert all(reached(own, places, lambda argv: guarded(firewall, *EMPTY_NETWORK, *argv)))
        assert reached(other, [(own.address, 7001)]) == [False]


# It gives 192.0.2.7 for every name, and speaks no TCP.
NAME_SERVER = r"""
import socket, subprocess, sys, threading
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("192.0.2.1", 53))
def answer():
    while True:
        asked, asker = server.recvfrom(512)
        record = bytes.fromhex("c00c 0001 0001 00000001 0004 c0000207")
        header = asked[:2] + bytes.fromhex("8180 0001 0001 0000 0000")
        server.sendto(header + asked[12:] + record, asker)
threading.Thread(target=answer, daemon=True).start()
subprocess.run(sys.argv[1:])
"""


@pytest.mark.skipif(not sandbox_available(), reason="needs bubblewrap")
def test_untrusted_code_can_look_up_names(hosts, tmp_path):
    (tmp_path / "resolv.conf").write_text("nameserver 192.0.2.1\n")
    settings = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/resolv.conf && exec "$@"']
    ask = python("import socket; print(socket.gethostbyname('index.example'))")
    confined = guarded({"listeners_folder": str(tmp_path)}, *EMPTY_NETWORK, *ask)

    argv = hosts[0].argv(*settings, tmp_path / "resolv.conf", *python(NAME_SERVER, *confined))

    assert subprocess.check_output(argv, text=True) == "192.0.2.7\n"


UNIX_SOCKETS = """
import os, socket, sys
os.chdir(sys.argv[1])
os.symlink(sys.argv[2], "link")
own = socket.socket(socket.AF_UNIX)
own.bind("own")
own.listen()
for path in ("own", sys.argv[1] + "/own", sys.argv[2], "link"):
    print(socket.socket(socket.AF_UNIX).connect_ex(path) == 0)
"""


@pytest.mark.skipif(not sandbox_available(), reason="needs bubblewrap")
def test_untrusted_code_reaches_only_the_unix_sockets_that_its_sandbox_shows(tmp_path_factory):
    shown, hidden = tmp_path_factory.mktemp("a"), tmp_path_factory.mktemp("b")
    with socket.socket(socket.AF_UNIX) as outside:
        outside.bind(str(hidden / "s"))
        outside.listen()
        inside = [*EMPTY_NETWORK, "--tmpfs", hidden, *python(UNIX_SOCKETS, shown, hidden / "s")]
        said = subprocess.check_output(guarded({"listeners_folder": str(shown)}, *inside))

    assert said.split() == [b"True", b"True", b"False", b"False"]


def test_a_port_that_was_only_tried_is_free_again(hosts):
    """The supervisor must not keep a copy of the socket."""
    code = """
import socket
with socket.socket() as tried:
    tried.bind(("127.0.0.1", 0))
    address = tried.getsockname()
socket.socket().bind(address)
"""
    subprocess.run(
        hosts[0].argv(*AS_A_USER, *guarded({"addresses": []}, *python(code))), check=True
    )
