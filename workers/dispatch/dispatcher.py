"""Carry the service's orders to a cluster, and the cluster's answers back.

The service and the cluster hold all state between them, so a dispatcher may be killed at any time.
"""

import hashlib
import logging
import threading
import uuid
from collections.abc import Sequence
from importlib.metadata import version
from typing import Protocol

from perfci.errors import BadInput, PerfciError
from perfci.system.api_client import Remote, ServiceUnavailable
from perfci.wire.claims import MAX_WORDS_CHARS, Obstacle
from perfci.wire.dispatch import (
    ClusterKind,
    DispatchOrders,
    DispatchReport,
    JobOrder,
    JobState,
    JobStatus,
    job_prefix,
)
from workers.dispatch.template import JobTemplate

# After an error the cluster is left alone for this long.
RELIST_AFTER_S = 15

log = logging.getLogger(__name__)


class ClusterUnavailable(PerfciError):
    """The cluster does not answer. A request that it refuses raises BadInput instead."""


class Cluster(Protocol):
    kind: ClusterKind
    template: JobTemplate

    def jobs(self, prefix: str) -> list[JobStatus]:
        """List the jobs whose names have this prefix, including those that ended recently."""

    def submit(self, order: JobOrder, prefix: str) -> str:
        """Return the cluster's id for the new job."""

    def cancel(self, job: JobStatus) -> None: ...


def job_status(name: str, cluster_id: str, state: JobState, detail: str) -> JobStatus:
    return JobStatus(name=name, cluster_id=cluster_id, state=state, detail=_clipped(detail))


class Dispatcher:
    def __init__(
        self,
        remote: Remote,
        cluster: Cluster,
        *,
        name: str,
        labels: tuple[str, ...],
        max_jobs: int,
        max_gpus: int,
    ) -> None:
        self._remote, self._cluster = remote, cluster
        # Nothing is kept on disk, so that a dispatcher finds its jobs again from any host.
        identity = hashlib.sha256(f"{remote.shown.rstrip('/')} {name}".encode()).hexdigest()
        self._prefix = job_prefix(identity)
        self._report = DispatchReport(
            identity=identity,
            name=name,
            version=version("perfci"),
            labels=labels,
            cluster=cluster.kind,
            max_jobs=max_jobs,
            max_gpus_per_job=max_gpus,
            session=uuid.uuid4().hex,
        )
        self._begins_session = True
        self._edited_at_ns = cluster.template.edited_at_ns()
        # The jobs that were active when last seen, and those whose end the service has yet to hear.
        self._jobs: dict[str, JobStatus] = {}
        self._ended: set[str] = set()
        self._is_up_to_date = False
        self._last_trouble = ""

    def run(self, stopping: threading.Event, poll_s: float) -> None:
        """Jobs go on when this ends, and the next dispatcher of this name takes them over."""
        while not stopping.is_set():
            try:
                has_submitted = self.take_turn()
            except ServiceUnavailable as error:
                self._log_trouble(str(error))
                has_submitted = False
            if not has_submitted:
                stopping.wait(poll_s if self._is_up_to_date else RELIST_AFTER_S)

    def take_turn(self) -> bool:
        """Return whether a job was submitted or refused, which the service should hear at once."""
        if (edited_at_ns := self._cluster.template.edited_at_ns()) != self._edited_at_ns:
            self._edited_at_ns, self._begins_session = edited_at_ns, True
            self._report = self._report.model_copy(update={"session": uuid.uuid4().hex})
        obstacle = self._refresh()
        jobs = tuple(self._jobs.values())
        changes = {"jobs": jobs, "obstacle": obstacle, "begins_session": self._begins_session}
        content = self._report.model_copy(update=changes).model_dump_json()
        orders = DispatchOrders(**self._remote.call("POST", "dispatch", content=content))
        # Whoever restarts a dispatcher or edits its template has probably mended what made
        # jobs stuck, so those are cancelled, and then submitted again.
        stuck = [job.name for job in jobs if job.state == "stuck" and self._begins_session]
        self._begins_session = False
        if obstacle:
            return False
        self._ended |= {job.name for job in jobs if not job.is_active}
        self._jobs = {job.name: job for job in jobs if job.is_active}
        self._cancel([*orders.cancel, *stuck])
        self._submit(orders.submit)
        return bool(orders.submit)

    def _refresh(self) -> Obstacle | None:
        """List the cluster's jobs, unless this dispatcher is known to have none."""
        if self._is_up_to_date and not self._jobs:
            return None
        try:
            listed = self._cluster.jobs(self._prefix)
        except (ClusterUnavailable, BadInput) as error:
            self._is_up_to_date = False
            reason = _clipped(f"{self._cluster.kind} does not list its jobs: {error}")
            self._log_trouble(reason)
            return Obstacle(reason=reason, needs_a_person=isinstance(error, BadInput))
        self._is_up_to_date = True
        self._ended &= {job.name for job in listed}
        forgotten = {
            name: job_status(name, job.cluster_id, "interrupted", "the cluster no longer lists it.")
            for name, job in self._jobs.items()
            if job.is_active
        }
        # A job that was taken for refused, as after a timeout, may exist after all.
        reported = {job.name: job for job in listed if job.is_active or job.name not in self._ended}
        self._jobs |= forgotten | reported
        return None

    def _cancel(self, names: Sequence[str]) -> None:
        for job in filter(None, map(self._jobs.get, names)):
            try:
                self._cluster.cancel(job)
            except (ClusterUnavailable, BadInput) as error:
                self._log_trouble(f"cannot cancel job {job.cluster_id}: {error}")

    def _submit(self, orders: Sequence[JobOrder]) -> None:
        refused_sizes = set()
        for order in orders:
            # The service forgets an order that was not carried out.
            if order.gpus in refused_sizes:
                continue
            try:
                cluster_id = self._cluster.submit(order, self._prefix)
            except (ClusterUnavailable, BadInput) as error:
                log.warning("run %d: its job was refused: %s", order.run, error)
                refused_sizes.add(order.gpus)
                self._jobs[order.name] = job_status(order.name, "", "refused", str(error))
            else:
                log.info("run %d: submitted job %s", order.run, cluster_id)
                self._last_trouble = ""
                self._jobs[order.name] = job_status(order.name, cluster_id, "pending", "")

    def _log_trouble(self, words: str) -> None:
        if words != self._last_trouble:
            log.warning("%s", words)
        self._last_trouble = words


def _clipped(text: str) -> str:
    return text.replace("\0", "").strip()[:MAX_WORDS_CHARS]
