"""The worker's Celery app. It knows one task, "claim work", and no secret but its token."""

import threading
from importlib.metadata import version

from perfci.system.api_client import Remote
from perfci.system.broker import CLAIM_WORK, WORKERS_QUEUE, Broker
from perfci.system.daemons import stop_on_signals
from perfci.system.processes import reap_leftovers
from perfci.wire.claims import Offer
from workers.daemon.identity import take_slot
from workers.daemon.loop import WorkLoop
from workers.placement.base import Placement
from workers.workspace.sandbox import sandbox_available

# Covers a lost message and a broker out of reach, and tells the service that we are here.
ASK_EVERY_S = 5


def work_until_stopped(
    remote: Remote, placement: Placement, name: str, labels: tuple[str, ...]
) -> None:
    broker = Broker("workers")
    reap_leftovers()
    with take_slot(name) as slot:
        offer = Offer(
            identity=slot.identity,
            name=slot.name,
            version=version("perfci"),
            testbed=placement.testbed,
            gpus=placement.gpus,
            sandbox=sandbox_available(),
            labels=labels,
        )
        loop = WorkLoop(remote, offer, slot.spool, placement)

        def ask_unprompted() -> None:
            while not loop.stopping.is_set():
                loop.claim_work()
                loop.stopping.wait(ASK_EVERY_S)

        stop_on_signals(loop.stopping)
        broker.listen(WORKERS_QUEUE, {CLAIM_WORK: loop.claim_work})
        threading.Thread(target=ask_unprompted, daemon=True).start()
        loop.stopping.wait()
        loop.end()
