import subprocess
import sys

import redis

from perfci.system.broker import MAX_WAITING_MESSAGES, Broker
from perfci.system.processes import free_port
from tests.support.service import redis_server

# In a process of its own, since a listener ends only with its process.
LISTEN = """
import sys, threading
from perfci.system.broker import Broker
heard = threading.Event()
Broker("listener").listen(["queue"], {"wake": heard.set})
sys.exit(not heard.wait(90))
"""


def is_heard():
    Broker("sender").send("wake", "queue")
    return subprocess.run([sys.executable, "-c", LISTEN]).returncode == 0


def test_a_message_in_a_file_reaches_a_celery_worker_past_half_written_ones(perfci_home):
    folder = perfci_home / "broker" / "queue"
    folder.mkdir(parents=True)
    (folder / "0.json").write_text("")
    (folder / "00.json").write_text('{"body": ')

    assert is_heard()


def test_a_message_in_redis_reaches_a_celery_worker(monkeypatch):
    with redis_server() as url:
        monkeypatch.setenv("PERFCI_BROKER_URL", url)

        assert is_heard()


def test_a_sender_keeps_one_connection_and_replaces_one_that_broke(monkeypatch):
    with redis_server() as url, redis.Redis.from_url(url) as server:
        monkeypatch.setenv("PERFCI_BROKER_URL", url)
        broker = Broker("sender")
        broker.send("wake", "queue")
        connections = server.info()["total_connections_received"]

        broker.send("wake", "queue")
        assert server.info()["total_connections_received"] == connections
        server.client_kill_filter(_type="normal", skipme=True)
        broker.send("wake", "queue")

        assert server.llen("queue") == 3


def test_messages_do_not_pile_up_while_nobody_listens(perfci_home):
    broker = Broker("sender")

    for _ in range(MAX_WAITING_MESSAGES + 5):
        broker.send("wake", "queue")

    assert len(list(perfci_home.glob("broker/queue/*"))) == MAX_WAITING_MESSAGES


def test_a_broker_that_is_down_fails_nothing_and_is_not_asked_again_at_once(monkeypatch, caplog):
    monkeypatch.setenv("PERFCI_BROKER_URL", f"redis://127.0.0.1:{free_port()}/0")
    broker = Broker("sender")

    broker.send("wake", "queue")
    broker.send("wake", "queue")

    assert caplog.text.count("cannot reach the broker") == 1
