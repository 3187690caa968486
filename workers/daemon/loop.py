"""A worker's main loop: claim a run, carry it out, report, and claim again."""

import logging
import os
import threading
import traceback
from contextlib import ExitStack
from functools import partial
from shutil import which

from pydantic import ValidationError

from perfci.errors import Cancelled
from perfci.system.api_client import Remote, ServiceUnavailable, Unauthorized
from perfci.system.home import home_dir
from perfci.system.periodic import every
from perfci.system.valgrind import can_count
from perfci.wire.claims import MAX_WORDS_CHARS, Claim, Obstacle, Offer, Tool
from perfci.wire.results import Failure, Plan, Progress, RunResult
from workers.daemon.attempt import RETRY_S, Attempt, SharedLocks, ask_for_run
from workers.daemon.spool import Spool
from workers.daemon.tasks import Results, RunTasks
from workers.failures import MIN_FREE_BYTES, MIN_FREE_INODES, failed_result, is_disk_full
from workers.placement.base import Placement

STOP_WITHIN_S = 14

log = logging.getLogger(__name__)


class WorkLoop:
    def __init__(
        self, remote: Remote, offer: Offer, spool: Spool, placement: Placement, tasks: RunTasks
    ) -> None:
        self._remote, self._offer, self._spool, self._placement = remote, offer, spool, placement
        self._tasks = tasks
        self._busy = threading.Lock()
        self._attempts: list[Attempt] = []
        self._is_disconnected = False
        self._had_obstacle = False
        self._fault: Exception | None = None
        self._offer_unanswered = False
        self.stopping = threading.Event()

    def claim_work(self) -> Exception | None:
        """Carry out runs until none fits. Return the error that kept it from asking, if any."""
        with self._busy:
            try:
                while not self.stopping.is_set() and (claim := self._claim()):
                    results = self._tasks.carry_out(claim, partial(self._carry_out, claim))
                    if self._offer.once:
                        self.stopping.set()
                    if any(r.failure and r.failure.cause == "disk-full" for r in results.values()):
                        # _obstacle cannot see a quota or another disk, so let other workers try.
                        self.stopping.wait(claim.lease_s)
            except (ServiceUnavailable, OSError) as error:
                self._note_disconnected(error)
                return error
            except Cancelled:
                log.warning("stopping with a result that could be neither saved nor uploaded")
            except Exception as error:
                self.fail(error)
        return None

    def fail(self, error: Exception) -> None:
        """Stop the worker, whose `end` then raises the error."""
        self._fault = error
        self.stopping.set()

    def end(self) -> bool:
        """Hand back the runs in progress, and return whether they stopped."""
        self.stopping.set()
        for attempt in self._attempts:
            attempt.abandon()
        if has_stopped := self._busy.acquire(timeout=STOP_WITHIN_S):
            self._busy.release()
        elif self._attempts:
            # Whatever the run started dies with this process.
            log.warning("the run did not stop within %d s, and is left behind", STOP_WITHIN_S)
            for attempt in self._attempts:
                attempt.hand_back_now()
        if self._fault:
            raise self._fault
        return has_stopped

    def _claim(self) -> Claim | None:
        # This comes first, since claiming tells the service that any run we held is lost.
        self._spool.send(self._remote)
        obstacle = self._obstacle()
        if obstacle and not self._had_obstacle:
            log.warning("%s", obstacle.reason)
        self._had_obstacle = obstacle is not None
        changes = {
            "repeated": self._offer_unanswered,
            "obstacle": obstacle,
            "gpus": self._placement.gpus,
            "missing_tools": _missing_tools(),
        }
        self._offer_unanswered = True
        claim = ask_for_run(self._remote, self._offer.model_copy(update=changes))
        self._offer_unanswered = False
        if self._is_disconnected:
            log.info("working again")
        self._is_disconnected = False
        if self._offer.once and not claim:
            log.info("no run that waits fits this worker")
        return claim

    def _obstacle(self) -> Obstacle | None:
        """Return what keeps runs from starting here, so that they wait instead of failing."""
        if is_disk_full():
            least = f"{MIN_FREE_BYTES >> 20} MiB or {MIN_FREE_INODES} inodes"
            reason = f"Its disk has under {least} free; make room in {home_dir()}."
            return Obstacle(reason=reason[:MAX_WORDS_CHARS])
        if taken := self._placement.occupations():
            reason = (
                f"Its GPUs are in use: {'; '.join(taken[:8])}. End what uses them, or leave them "
                "out with --gpus."
            )
            return Obstacle(reason=reason, free_gpus=len(self._placement.gpus) - len(taken))
        return None

    def _carry_out(self, lead: Claim) -> Results:
        claims = (lead, *lead.beside)
        self._attempts = attempts = [Attempt(self._remote, self._spool, each) for each in claims]
        # Leases are renewed until the results are sent, or a slow upload would lose the run.
        with ExitStack() as leases:
            for attempt in attempts:
                log.info("run %d: attempt %d started", attempt.claim.run, attempt.claim.attempt)
                if self.stopping.is_set():
                    attempt.abandon()
                leases.enter_context(attempt.keep_lease())
            with every(0.5, self._send_meanwhile):
                results = self._results_of(attempts)
            if self.stopping.is_set():
                # A cluster signals every process of a job, so servers die with the worker. Such a
                # failure is not the commit's, and the run is handed back instead.
                cancelled = RunResult(state="cancelled")
                results = [cancelled if each.state == "failed" else each for each in results]
            for attempt, result in zip(attempts, results, strict=True):
                attempt.report_result(result)
            self._send_all()
        return {claim.run: result for claim, result in zip(claims, results, strict=True)}

    def _results_of(self, attempts: list[Attempt]) -> list[RunResult]:
        try:
            plans = [Plan.model_validate(each.claim.plan) for each in attempts]
        except ValidationError as error:
            reason = f"perfci {self._offer.version} cannot read this plan. Upgrade the worker."
            return [_failed(reason, str(error))] * len(attempts)

        def note_progress(progress: Progress) -> None:
            for attempt in attempts:
                attempt.progress = progress

        try:
            # These are not imported before there is work, which keeps an idle worker small.
            from workers.runner.round_loop import Order
            from workers.runner.rounds import run_rounds

            orders = [
                Order(
                    plan,
                    attempt.report_trial,
                    attempt.cancelled,
                    attempt.claim.earlier_trials,
                    attempt.report_resumed,
                    attempt.report_failure_log,
                )
                for plan, attempt in zip(plans, attempts, strict=True)
            ]
            locks = SharedLocks(attempts)
            return run_rounds(orders, self._placement, on_progress=note_progress, locks=locks)
        except Exception as error:
            log.exception("run %d: perfci itself failed", attempts[0].claim.run)
            failed = _failed(f"perfci itself failed: {error!r}", traceback.format_exc())
            return [failed] * len(attempts)

    def _send_meanwhile(self) -> None:
        try:
            self._spool.send(self._remote)
        except (ServiceUnavailable, Unauthorized, OSError) as error:
            self._note_disconnected(error)

    def _send_all(self) -> None:
        while True:
            try:
                return self._spool.send(self._remote)
            except ServiceUnavailable as error:
                self._note_disconnected(error)
                if self.stopping.wait(RETRY_S):
                    return None

    def _note_disconnected(self, error: Exception) -> None:
        if not self._is_disconnected:
            log.warning("%s Any results wait on disk meanwhile.", error)
        self._is_disconnected = True


def _missing_tools() -> tuple[Tool, ...]:
    """Look again for each offer, so that installing a tool needs no restart."""
    runtime = os.environ.get("PERFCI_CONTAINER_RUNTIME") or which("docker") or which("podman")
    found: dict[Tool, object] = {"containers": runtime, "counter": can_count()}
    return tuple(tool for tool, path in found.items() if not path)


def _failed(reason: str, log_tail: str) -> RunResult:
    return failed_result(Failure(stage="worker", reason=reason, log_tail=log_tail[-4000:]))
