"""Carry out a plan. The command line and the fleet both come through here."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from perfci.errors import Cancelled
from perfci.metrics import MAX_STREAMS, is_counted
from perfci.suite.standard import standard_tables
from perfci.system.periodic import every
from perfci.system.processes import reap_leftovers
from perfci.system.valgrind import CannotCount, find_valgrind
from perfci.wire.results import Failure, Plan, Progress, RunResult, is_left_out, testbed_for
from workers.environments.locks import LocalLocks, LockStore
from workers.failures import StageFailed, failed_result
from workers.load.loop import allow_streams
from workers.placement.base import Placement, gpus_per_instance
from workers.placement.local import LocalPlacement
from workers.runner.profiles import profile
from workers.runner.progress import Clock
from workers.runner.round_loop import Order, Tally, measure_rounds
from workers.runner.trials import Bench
from workers.servers.arms import prepare
from workers.workspace.workspace import open_workspace

GPU_WAIT_POLL_S = 2
CANCEL_POLL_S = 0.02


def run_rounds(
    orders: Sequence[Order],
    placement: Placement,
    *,
    on_progress: Callable[[Progress], None] = lambda _: None,
    locks: LockStore | None = None,
) -> list[RunResult]:
    """Carry out plans that have one `launch_key`, on the same launches. Return each one's result.

    A bad commit or server makes failed results, never an exception.
    """
    tallies, clock = [Tally(order) for order in orders], Clock(on_progress)
    # The order of workloads is part of what is measured, so it is never the caller's.
    places = {name: place for place, name in enumerate(standard_tables())}
    served = sorted(tallies, key=lambda t: places.get(t.plan.scenario.standard_workload or "", -1))
    failure, log = None, b""
    try:
        with (
            _once_all_are_set([order.cancelled for order in orders]) as cancelled,
            open_bench(served[0].plan, placement, cancelled, locks, clock) as bench,
        ):
            if served[0].plan.kind == "profile":
                served[0].result = profile(bench, clock, served[0].keep)
            else:
                measure_rounds(bench, clock, served)
    except Cancelled:
        pass
    except StageFailed as error:
        failure, log = error.failure, error.log
        if is_left_out(failure):
            failure = failure.model_copy(update={"cause": "commit"})
    except OSError as error:
        failure = Failure(stage="worker", reason=f"the host could not go on: {error}")
    # A failure after the last round, such as code that was tampered with, spoils every result.
    unfinished = [tally for tally in tallies if tally.result is None]
    for tally in unfinished or tallies:
        if failure:
            tally.fail(failure, log)
        elif tally.result is None:
            tally.cancel()
    return _failed_if_none_was_served([tally.result for tally in tallies if tally.result], orders)


@contextmanager
def _once_all_are_set(events: Sequence[threading.Event]) -> Iterator[threading.Event]:
    if len(events) == 1:
        yield events[0]
        return
    joint = threading.Event()

    def set_if_all_are() -> None:
        if all(each.is_set() for each in events):
            joint.set()

    with every(CANCEL_POLL_S, set_if_all_are):
        yield joint


def _failed_if_none_was_served(
    results: list[RunResult], orders: Sequence[Order]
) -> list[RunResult]:
    """A server that takes none of a scenario's workloads is broken, and must not pass."""
    failures = [each.failure for each in results if each.failure and is_left_out(each.failure)]
    if len(failures) < orders[0].plan.scenario.workloads_in_launch:
        return results
    return [failed_result(each.model_copy(update={"cause": "commit"})) for each in failures]


@contextmanager
def open_bench(
    plan: Plan,
    placement: Placement,
    cancelled: threading.Event,
    locks: LockStore | None,
    clock: Clock,
) -> Iterator[Bench]:
    reap_leftovers()
    if plan.scenario.launch:
        # Servers inherit this limit, so the client must not raise it between two arms' launches.
        allow_streams(MAX_STREAMS)
    # What the host lacks is found out before an hour of building.
    gpus_per_instance(plan.scenario, len(placement.gpus))
    if is_counted(plan.scenario.watch) and isinstance(placement, LocalPlacement):
        try:
            find_valgrind()
        except CannotCount as error:
            raise StageFailed("placement", str(error)) from error
    with open_workspace(trusted=plan.trusted, cancelled=cancelled) as workspace:
        prepared = prepare(plan, workspace, locks or LocalLocks(), clock.announce)

        def wait_for_gpus() -> None:
            clock.announce("waiting for GPUs that another run holds")
            workspace.sleep(GPU_WAIT_POLL_S)

        with placement.reserve(prepared, wait_for_gpus) as shares:
            clock.gpus_taken(plan.scenario.max_minutes)
            testbed = testbed_for(plan.scenario, placement.testbed)
            yield Bench(prepared, shares, testbed, clock.announce)
