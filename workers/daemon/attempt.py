"""A worker's calls to the service about a run that it has claimed."""

import logging
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from perfci.errors import Cancelled, PerfciError
from perfci.system.api_client import Refused, Remote, ServiceUnavailable
from perfci.system.periodic import every
from perfci.wire.claims import MAX_FILE_BYTES, Claim, LockText, Offer, Renewal, Resumption
from perfci.wire.results import Progress, RunResult, Trial
from workers.daemon.spool import Body, Spool

RETRY_S = 2
# This is far more often than a lease needs, since a renewal also reports progress and learns of
# a cancellation.
RENEW_EVERY_S = 5
RENEWAL_TIMEOUT_S = 5

log = logging.getLogger(__name__)


def ask_for_run(remote: Remote, offer: Offer) -> Claim | None:
    answer = remote.call("POST", "claims", content=offer.model_dump_json())
    return Claim.model_validate(answer) if answer else None


class Attempt:
    """One claim of one run."""

    def __init__(self, remote: Remote, spool: Spool, claim: Claim) -> None:
        self._remote, self._spool, self.claim = remote, spool, claim
        self._path = f"runs/{claim.run}/attempts/{claim.attempt}"
        # The next renewal of the lease reports this.
        self.progress: Progress | None = None
        self._renewing = ExitStack()
        self._has_result = False
        self._abandoned = threading.Event()
        self.cancelled = threading.Event()

    def abandon(self) -> None:
        """Stop the run and every wait for the service, since the worker is stopping."""
        self.cancelled.set()
        self._abandoned.set()

    def keep_lease(self) -> ExitStack:
        """Renew the lease until the returned stack closes, or a result hands the run back."""
        renewal_s = min(RENEW_EVERY_S, self.claim.lease_s / 4)
        self._renewing.enter_context(every(renewal_s, self.renew_lease))
        return self._renewing

    def renew_lease(self) -> None:
        """The run goes on while the service is unavailable, since no lease expires meanwhile."""
        renewal = Renewal(progress=self.progress).model_dump_json()
        try:
            self._remote.call(
                "PUT", f"{self._path}/lease", content=renewal, timeout=RENEWAL_TIMEOUT_S
            )
        except ServiceUnavailable:
            return
        except Exception as error:
            if not (self.cancelled.is_set() or self._has_result):
                log.warning("run %d: stopping: %s", self.claim.run, error)
            self.cancelled.set()

    def report_trial(self, trial: Trial, files: dict[str, Path]) -> None:
        # The fault drill reads this method's two debug lines, to check that no trial is lost.
        which = (self.claim.run, self.claim.attempt, trial.round, trial.arm)
        log.debug("run %d: trial %d/%d/%s of %s finished", *which, trial.started_at.isoformat())
        # The files go first, so that a trial never shows without them.
        for name, path in files.items():
            if path.is_symlink() or not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
                log.warning("leaving out %s: not a plain file of at most 512 MiB", name)
            else:
                self._upload(f"files/{trial.round}/{trial.arm}/{name}", path)
        self._upload("trial", trial.model_dump_json())
        log.debug("run %d: trial %d/%d/%s kept", *which)

    def report_resumed(self, trials: Sequence[Trial]) -> None:
        if trials and self.claim.earlier_attempt:
            rounds = tuple(sorted({trial.round for trial in trials}))
            resumed = Resumption(attempt=self.claim.earlier_attempt, rounds=rounds)
            self._upload("resumed", resumed.model_dump_json())

    def report_failure_log(self, text: bytes) -> None:
        self._upload("failure-log", text)

    def hand_back_now(self) -> None:
        """Hand back a run that will not stop. If this call is lost, its lease runs out."""
        content = RunResult(state="cancelled").model_dump_json()
        with suppress(PerfciError):
            self._remote.call("PUT", f"{self._path}/result", content=content, timeout=2)

    def report_result(self, result: RunResult) -> None:
        if result.state == "cancelled" or (result.trouble and result.trouble.policy.retries):
            # This result queues the run again, and a renewal would take it back.
            self._renewing.close()
        self._has_result = True
        self._upload("result", result.model_dump_json(exclude={"trials"}))
        reason = f": {result.failure.reason}" if result.failure else ""
        log.info("run %d: %s%s", self.claim.run, result.state, reason)

    def _upload(self, name: str, body: Body) -> None:
        """Save an upload to the spool. If the disk is full, wait until the service takes it."""
        path = f"{self._path}/{name}"
        has_warned = False
        while True:
            with suppress(OSError):
                return self._spool.add(path, body)
            try:
                return self._spool.send_unspooled(self._remote, path, body)
            except ServiceUnavailable as error:
                if not has_warned:
                    message = "run %d: cannot save %s to disk, and cannot upload it: %s"
                    log.warning(message, self.claim.run, name, error)
                has_warned = True
                if self._abandoned.wait(RETRY_S):
                    raise Cancelled from error

    def call(self, method: str, path: str, **options: Any) -> Any:
        """Call a route of this attempt, waiting for as long as the service is unavailable."""
        while True:
            try:
                return self._remote.call(method, f"{self._path}/{path}", **options)
            except ServiceUnavailable:
                self.cancelled.wait(RETRY_S)
            except Refused:
                # If the run was taken from this worker, the renewal fails too, and cancels it.
                self.renew_lease()
                if not self.cancelled.is_set():
                    raise
            if self.cancelled.is_set():
                raise Cancelled


class SharedLocks:
    """The project's LockStore, reached through any attempt of a claim that is still wanted."""

    def __init__(self, attempts: Sequence[Attempt]) -> None:
        self._attempts = attempts

    def get(self, key: str) -> str | None:
        return _text_of(self._call("GET", f"locks/{key}"))

    def latest(self, family: str) -> str | None:
        return _text_of(self._call("GET", f"lock-families/{family}"))

    def put(self, key: str, family: str, text: str) -> str:
        content = LockText(family=family, text=text).model_dump_json()
        return LockText(**self._call("PUT", f"locks/{key}", content=content)).text

    def _call(self, method: str, path: str, **options: Any) -> Any:
        for attempt in self._attempts:
            with suppress(Cancelled):
                return attempt.call(method, path, **options)
        raise Cancelled


def _text_of(answer: Any) -> str | None:
    return LockText(**answer).text if answer else None
