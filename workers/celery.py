"""The worker's Celery app. It knows one task, "claim work", and no secret but its token."""

import threading
from importlib.metadata import version

from perfci.broker import CLAIM_WORK, WORKERS_QUEUE, Broker
from perfci.claims import Offer
from perfci.daemons import stop_on_signals
from perfci.processes import reap_leftovers
from perfci.remote import Remote
from workers.placement.base import Placement
from workers.sandbox import sandbox_available
from workers.seats import take_seat
from workers.shift import Shift

# Covers a lost message and a broker out of reach, and tells the service that we are here.
ASK_EVERY_S = 5


def work_until_stopped(
    remote: Remote, placement: Placement, name: str, labels: tuple[str, ...]
) -> None:
    broker = Broker("workers")
    reap_leftovers()
    with take_seat(name) as seat:
        offer = Offer(
            identity=seat.identity,
            name=seat.name,
            version=version("perfci"),
            testbed=placement.testbed,
            gpus=placement.gpus,
            sandbox=sandbox_available(),
            labels=labels,
        )
        shift = Shift(remote, offer, seat.spool, placement)

        def ask_unprompted() -> None:
            while not shift.stopping.is_set():
                shift.claim_work()
                shift.stopping.wait(ASK_EVERY_S)

        stop_on_signals(shift.stopping)
        broker.listen(WORKERS_QUEUE, {CLAIM_WORK: shift.claim_work})
        threading.Thread(target=ask_unprompted, daemon=True).start()
        shift.stopping.wait()
        shift.end()
