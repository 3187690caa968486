"""What a dispatcher and the service say to each other about a cluster's jobs.

The dispatcher reports all that it sees, and the service answers with what is left to do. Neither
relies on an earlier exchange, so either may stop at any moment.
"""

from typing import Literal

from pydantic import Field

from perfci.wire.base import Value
from perfci.wire.claims import Greeting, ShortText

MAX_JOBS = 1000
MAX_GPUS_PER_JOB = 256

ClusterKind = Literal["Slurm", "Kubernetes"]
JobState = Literal[
    "pending",
    # It is pending for a reason that will not pass by itself, such as an image that is missing.
    "stuck",
    "running",
    "ended",
    # The cluster or a person ended it: it was preempted or cancelled, or its node failed.
    "interrupted",
    "refused",
]


class JobStatus(Value):
    name: str = Field(pattern=r"^[!-~]{1,63}$")
    # What the cluster's own tools call it.
    cluster_id: str = Field("", pattern=r"^[!-~]{0,100}$")
    state: JobState
    # The cluster's words on why it waits, where it runs or how it ended. After the first line
    # there may be the end of its log.
    detail: ShortText = ""

    @property
    def is_active(self) -> bool:
        return self.state in ("pending", "stuck", "running")


class DispatchReport(Greeting):
    cluster: ClusterKind
    max_jobs: int = Field(ge=1, le=MAX_JOBS)
    max_gpus_per_job: int = Field(ge=0, le=MAX_GPUS_PER_JOB)
    # A dispatcher begins a session when it starts, and when its template is edited. That ends
    # the session of any other process of the same name, and every pause after a failed job.
    session: str = Field(pattern=r"^[0-9a-f]{32}$")
    begins_session: bool = False
    # If there is an obstacle, the jobs could not be listed and this field is meaningless.
    jobs: tuple[JobStatus, ...] = Field((), max_length=10 * MAX_JOBS)


class JobOrder(Value):
    name: str
    run: int
    gpus: int
    # The token can claim this run once, and can do nothing else.
    token: str = Field(repr=False)


class DispatchOrders(Value):
    submit: tuple[JobOrder, ...] = ()
    cancel: tuple[str, ...] = ()


def job_prefix(identity: str) -> str:
    """Return how the names of a dispatcher's jobs begin."""
    return f"perfci-{identity[:8]}"
