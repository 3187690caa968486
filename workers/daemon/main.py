"""Start a worker, and keep it asking for work until it is stopped."""

import hashlib
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from perfci.errors import PerfciError
from perfci.system.api_client import Remote
from perfci.system.atomic_write import write_durably
from perfci.system.broker import Broker
from perfci.system.daemons import first_free_slot, stop_on_signals
from perfci.system.home import home_dir
from perfci.system.processes import reap_leftovers
from perfci.wire.claims import Offer
from workers.daemon.loop import WorkLoop
from workers.daemon.spool import Spool
from workers.daemon.tasks import RunTasks
from workers.placement.base import Placement
from workers.workspace.sandbox import sandbox_available

# Polling covers a lost message and a broker that is down, and tells the service that we are here.
ASK_EVERY_S = 5
# A cluster's job holds GPUs meanwhile, so it waits out a restart of the service and no more.
ONCE_WAITS_FOR_SERVICE_S = 60


@dataclass(frozen=True)
class WorkerSlot:
    """The name, identity and spool that a worker keeps across restarts."""

    name: str
    identity: str
    spool: Spool


def work_until_stopped(
    remote: Remote, placement: Placement, name: str, labels: tuple[str, ...], *, once: bool
) -> None:
    broker = Broker("workers")
    tasks = RunTasks(broker)
    reap_leftovers()
    with _temporary_slot(name) if once else take_slot(name) as slot:
        offer = Offer(
            identity=slot.identity,
            name=slot.name,
            version=version("perfci"),
            testbed=placement.testbed,
            gpus=placement.gpus,
            sandbox=sandbox_available(),
            labels=labels,
            once=once,
        )
        loop = WorkLoop(remote, offer, slot.spool, placement, tasks)

        def keep_asking() -> None:
            while not loop.stopping.is_set():
                tasks.woken.clear()
                loop.claim_work()
                tasks.woken.wait(ASK_EVERY_S)

        def ask_once() -> None:
            deadline = time.monotonic() + ONCE_WAITS_FOR_SERVICE_S
            while (trouble := loop.claim_work()) and not loop.stopping.wait(ASK_EVERY_S):
                if time.monotonic() > deadline:
                    loop.fail(PerfciError(str(trouble)))
            loop.stopping.set()

        stop_on_signals(loop.stopping)
        if broker.is_shared or not once:
            tasks.listen(slot.name, slot.identity, for_more_work=not once)
        threading.Thread(target=ask_once if once else keep_asking, daemon=True).start()
        loop.stopping.wait()
        if loop.end():
            tasks.close()


@contextmanager
def take_slot(name: str) -> Iterator[WorkerSlot]:
    """Workers that share a name and a PERFCI_HOME each take the first slot that is free."""
    key = hashlib.sha256(name.encode()).hexdigest()[:12]
    with first_free_slot(home_dir("workers", key)) as number:
        folder = home_dir("workers", key, str(number))
        identity = folder / "identity"
        if not identity.exists() or not identity.read_text():
            write_durably(identity, [uuid.uuid4().hex.encode()])
        shown = name if number == 1 else f"{name} #{number}"
        yield WorkerSlot(shown, identity.read_text(), Spool(folder / "spool"))


@contextmanager
def _temporary_slot(name: str) -> Iterator[WorkerSlot]:
    """A worker that never comes back leaves nothing in PERFCI_HOME, which many jobs may share."""
    with tempfile.TemporaryDirectory(prefix="perfci-spool-") as folder:
        yield WorkerSlot(name, uuid.uuid4().hex, Spool(Path(folder)))
