"""A worker's working life: claim a run, carry it out, report, and claim again."""

import logging
import threading
import traceback
from contextlib import ExitStack

from pydantic import ValidationError

from perfci.errors import Cancelled
from perfci.system.api_client import Away, NotAdmitted, Remote
from perfci.system.home import home_dir
from perfci.system.periodic import every
from perfci.wire.claims import Claim, Offer
from perfci.wire.results import Failure, Plan, RunResult
from workers.daemon.attempt import RETRY_S, Attempt, ask_for_run
from workers.daemon.spool import Spool
from workers.failures import MIN_FREE_BYTES, MIN_FREE_INODES, failed_result, is_disk_full
from workers.placement.base import Placement

# Far more often than a lease needs: a renewal also brings progress out, and a cancellation in.
RENEW_EVERY_S = 5
STOP_WITHIN_S = 14

log = logging.getLogger(__name__)


class WorkLoop:
    def __init__(self, remote: Remote, offer: Offer, spool: Spool, placement: Placement) -> None:
        self._remote, self._offer, self._spool, self._placement = remote, offer, spool, placement
        self._busy = threading.Lock()
        self._attempt: Attempt | None = None
        self._last_problem = ""
        self._fault: Exception | None = None
        self._offer_unanswered = False
        self.stopping = threading.Event()

    def claim_work(self) -> None:
        """Carry out runs until none fits. Callers in other threads wait their turn."""
        with self._busy:
            try:
                while not self.stopping.is_set() and (claim := self._claim()):
                    self._carry_out(claim)
            except (Away, OSError) as error:
                self._log_problem(error)
            except Cancelled:
                log.warning("stopping with a result that neither the disk nor the service took")
            except Exception as error:
                self._fault = error
                self.stopping.set()

    def end(self) -> None:
        """Hand back the run in progress, and raise whatever made working impossible."""
        self.stopping.set()
        if attempt := self._attempt:
            attempt.abandon()
        if self._busy.acquire(timeout=STOP_WITHIN_S):
            self._busy.release()
        elif self._attempt:
            # Whatever the run started dies with this process.
            log.warning("the run did not stop within %d s, and is left behind", STOP_WITHIN_S)
            self._attempt.hand_back_now()
        if self._fault:
            raise self._fault

    def _claim(self) -> Claim | None:
        # First, since claiming tells the service that any run we held is lost.
        self._spool.send(self._remote)
        if is_disk_full():
            # Every run would fail here, one after another, until the queue was empty.
            least = f"{MIN_FREE_BYTES >> 20} MiB or {MIN_FREE_INODES} inodes"
            raise OSError(f"{home_dir()} has under {least} free; make room.")
        offer = self._offer.model_copy(update={"repeated": self._offer_unanswered})
        self._offer_unanswered = True
        claim = ask_for_run(self._remote, offer)
        self._offer_unanswered = False
        if self._last_problem:
            log.info("working again")
        self._last_problem = ""
        return claim

    def _carry_out(self, claim: Claim) -> None:
        log.info("run %d: attempt %d started", claim.run, claim.attempt)
        self._attempt = attempt = Attempt(self._remote, self._spool, claim)
        if self.stopping.is_set():
            attempt.abandon()
        # Until the result is sent: a slow upload must not give the run to another worker.
        with ExitStack() as renewing:
            renewal_s = min(RENEW_EVERY_S, claim.lease_s / 4)
            renewing.enter_context(every(renewal_s, attempt.renew_lease))
            with every(0.5, self._send_meanwhile):
                result = self._result_of(claim, attempt)
            if result.state == "cancelled":
                # A renewal would take back the run that this hands in.
                renewing.close()
            attempt.report_result(result)
            reason = f": {result.failure.reason}" if result.failure else ""
            log.info("run %d: %s%s", claim.run, result.state, reason)
            self._send_all()
        if result.failure and result.failure.cause == "disk-full":
            # A quota, or another disk, shows nowhere else. Leave the run to other workers a while.
            self.stopping.wait(claim.lease_s)

    def _result_of(self, claim: Claim, attempt: Attempt) -> RunResult:
        try:
            plan = Plan.model_validate(claim.plan)
        except ValidationError as error:
            reason = f"perfci {self._offer.version} cannot read this plan. Upgrade the worker."
            return _failed(reason, str(error))
        try:
            # Not before there is work, which keeps an idle worker small.
            from workers.runner.rounds import run_rounds

            return run_rounds(
                plan,
                self._placement,
                attempt.report_trial,
                on_progress=attempt.note_progress,
                cancelled=attempt.cancelled,
                locks=attempt,
                earlier=claim.earlier_trials,
                on_resume=attempt.report_resumed,
                on_failure_log=attempt.report_failure_log,
            )
        except Exception as error:
            log.exception("run %d: perfci itself failed", claim.run)
            return _failed(f"perfci itself failed: {error!r}", traceback.format_exc())

    def _send_meanwhile(self) -> None:
        try:
            self._spool.send(self._remote)
        except (Away, NotAdmitted, OSError) as error:
            self._log_problem(error)

    def _send_all(self) -> None:
        while True:
            try:
                return self._spool.send(self._remote)
            except Away as error:
                self._log_problem(error)
                if self.stopping.wait(RETRY_S):
                    return None

    def _log_problem(self, error: Exception) -> None:
        if str(error) != self._last_problem:
            log.warning("%s Results wait on disk meanwhile.", error)
        self._last_problem = str(error)


def _failed(reason: str, log_tail: str) -> RunResult:
    failure = Failure(stage="worker", reason=reason, log_tail=log_tail[-4000:])
    return failed_result(failure)
