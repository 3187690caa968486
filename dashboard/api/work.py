"""What workers call. A worker can write only to an attempt that it claimed."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from django.http import HttpRequest
from ninja import Path, Router, Schema, Status
from ninja.errors import HttpError
from pydantic import Field

from dashboard.api import allowance
from dashboard.api.auth import TokenRequest, may_work
from dashboard.models import ClusterJob, Lock, Run, Trial
from dashboard.pipeline import attempts, uploads
from dashboard.scheduling import leases
from dashboard.scheduling.dispatch import orders_for
from perfci.system.atomic_write import NO_ROOM
from perfci.wire import results
from perfci.wire.claims import (
    MAX_FILE_BYTES,
    MAX_ROUND,
    Claim,
    LockText,
    Offer,
    Renewal,
    Resumption,
)
from perfci.wire.dispatch import DispatchOrders, DispatchReport

router = Router(tags=["workers"], auth=may_work)
log = logging.getLogger(__name__)

ATTEMPT = "/runs/{run}/attempts/{attempt}"

PositiveCount = Annotated[int, Field(ge=1, lt=2**31)]
Hex = Annotated[str, Field(pattern=r"^[0-9a-f]{1,128}$")]


class AttemptPath(Schema):
    run: PositiveCount
    attempt: PositiveCount


class FilePath(AttemptPath):
    round: int = Field(ge=0, le=MAX_ROUND)
    arm: results.ArmName
    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")


class LockPath(AttemptPath):
    key: Hex


class FamilyPath(AttemptPath):
    family: Hex


@router.post("/claims", response={200: Claim, 204: None})
def claim(request: TokenRequest, offer: Offer) -> Claim | Status[None]:
    """Take the best queued run that fits. Any run that this worker held is taken back."""
    run = attempts.start_attempt(request.auth, offer)
    return attempts.claim_of(run) if run else Status(204, None)


@router.post("/dispatch")
def dispatch(request: TokenRequest, report: DispatchReport) -> DispatchOrders:
    """Report a cluster's jobs, and learn which to submit and which to cancel."""
    if ClusterJob.objects.filter(token=request.auth).exists():
        raise HttpError(403, "this token serves one job alone, and cannot order others.")
    return orders_for(request.auth, report)


@router.put(f"{ATTEMPT}/lease", response={204: None})
def renew_lease(request: TokenRequest, at: Path[AttemptPath], renewal: Renewal) -> None:
    """The answer is 409 once the attempt is over, and the worker must then stop its servers."""
    is_held = leases.renew_lease(request.auth, at.run, at.attempt, renewal.progress)
    if not (is_held or leases.resume_attempt(_claimed(request, at), at.attempt)):
        raise HttpError(409, f"run {at.run} was cancelled, or its lease ran out")


@router.put(f"{ATTEMPT}/files/{{round}}/{{arm}}/{{name}}", response={204: None})
def put_file(request: TokenRequest, at: Path[FilePath]) -> None:
    """The body is the file. While the disk is full the answer is 507: send it again later."""
    run = _claimed(request, at)
    allowance.require_room_for_file(run, request)
    trial = Trial(run=run, attempt=at.attempt, round=at.round, arm=at.arm)
    with _full_disk_as_507(at.run):
        uploads.store_file(trial, at.name, _body_of(request))


@router.put(f"{ATTEMPT}/failure-log", response={204: None})
def put_failure_log(request: TokenRequest, at: Path[AttemptPath]) -> None:
    """The body is the whole log of the step that failed. A full disk answers 507."""
    run = _claimed(request, at)
    with _full_disk_as_507(at.run):
        uploads.write_upload(run.failure_log_path(at.attempt), _body_of(request))


@router.put(f"{ATTEMPT}/resumed", response={204: None})
def put_resumed(request: TokenRequest, at: Path[AttemptPath], resumed: Resumption) -> None:
    """Say which of the rounds that came with the claim still count, before sending any trial."""
    uploads.resume_rounds(_claimed(request, at), at.attempt, resumed)


@router.put(f"{ATTEMPT}/trial", response={204: None})
def put_trial(request: TokenRequest, at: Path[AttemptPath], trial: results.Trial) -> None:
    if not 0 <= trial.round <= MAX_ROUND:
        raise HttpError(422, f"round must be from 0 to {MAX_ROUND}")
    run = _claimed(request, at)
    allowance.require_room_for_trial(run, request)
    uploads.store_trial(run, at.attempt, trial)


@router.put(f"{ATTEMPT}/result", response={204: None})
def put_result(request: TokenRequest, at: Path[AttemptPath], result: results.RunResult) -> None:
    """End the run. The state "cancelled" hands it back to the queue."""
    attempts.end_attempt(_claimed(request, at), at.attempt, result)


@router.get(f"{ATTEMPT}/locks/{{key}}", response={200: LockText, 204: None})
def get_lock(request: TokenRequest, at: Path[LockPath]) -> Status[LockText | None]:
    return _lock_response(_claimed(request, at).project.locks.filter(key=at.key).first())


@router.get(f"{ATTEMPT}/lock-families/{{family}}", response={200: LockText, 204: None})
def get_latest_lock(request: TokenRequest, at: Path[FamilyPath]) -> Status[LockText | None]:
    return _lock_response(_claimed(request, at).project.locks.filter(family=at.family).last())


@router.put(f"{ATTEMPT}/locks/{{key}}", response=LockText)
def put_lock(request: TokenRequest, at: Path[LockPath], lock: LockText) -> Status[LockText | None]:
    """Only the first text for a key is stored, and that text is returned."""
    run = _claimed(request, at)
    allowance.require_room_for_lock(run)
    if not run.trusted or run.attempt != at.attempt or run.state != Run.State.RUNNING:
        raise HttpError(409, "only a trusted run in progress may store a lock")
    return _lock_response(
        run.project.locks.get_or_create(key=at.key, defaults=lock.model_dump())[0]
    )


def _claimed(request: TokenRequest, at: AttemptPath) -> Run:
    run = Run.objects.filter(pk=at.run).first()
    holder = run.holders[at.attempt - 1 : at.attempt] if run else []
    if run is None or not request.auth.workers.filter(pk__in=holder).exists():
        raise HttpError(404, f"this token did not claim attempt {at.attempt} of run {at.run}")
    return run


@contextmanager
def _full_disk_as_507(run: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        log.error("run %d: no room for a file; its worker keeps it: %s", run, error)
        raise HttpError(507, "the service's disk is full") from error


def _lock_response(lock: Lock | None) -> Status[LockText | None]:
    return Status(200, LockText(family=lock.family, text=lock.text)) if lock else Status(204, None)


def _body_of(request: HttpRequest) -> Iterator[bytes]:
    declared = request.headers.get("Content-Length", "")
    if not declared.isdecimal() or int(declared) > MAX_FILE_BYTES:
        raise HttpError(413, f"send a Content-Length of at most {MAX_FILE_BYTES // 2**20} MiB")
    received = 0
    while chunk := request.read(2**20):
        received += len(chunk)
        yield chunk
    if received < int(declared):
        raise HttpError(408, "the upload broke off; send it again")
