"""Why a run failed, and the one table of what follows from each cause."""

import math
from dataclasses import dataclass, replace
from typing import Literal

Stage = Literal[
    "placement", "checkout", "install", "build", "model", "launch", "warm-up", "measure", "worker"
]
FailureCause = Literal[
    # The commit does not install, start or serve.
    "commit",
    # The commit's own build step failed, which it would do again.
    "build",
    # A step of the install or build passed its time limit.
    "time-limit",
    # The commit has no image or wheel, as while its own CI still builds one.
    "not-published",
    # The server cannot take this standard workload, so it is left out.
    "not-served",
    # No commit could be measured with this suite.
    "suite",
    # The worker's host lacks something, or perfci itself failed.
    "worker",
    "worker-lost",
    "disk-full",
    "busy-host",
    # Another process took the GPUs after the run had been claimed.
    "busy-gpus",
    # A Ray cluster has no room for the run, and its autoscaler has made none.
    "no-room",
    "node-lost",
    # A git remote, a package index, a model hub or an image registry is out of reach.
    "remote",
    "index",
    "hub",
    "registry",
]


@dataclass(frozen=True)
class FailurePolicy:
    blames_commit: bool = False
    # How often the service queues the same run again before it lets the run fail.
    retries: float = 0
    # The same, for a comparison that a person or a pull request awaits. None means `retries`.
    retries_if_awaited: float | None = None
    # Whether the run waits, longer each time, before it is tried again.
    backs_off: bool = False
    # After this many such runs a search skips the commit, or gives up if no commit is to blame.
    tries_in_a_search: float = 3
    # When people get a notice. A scenario that fails three times in a row always gives one.
    notice: Literal["at-once", "if-it-lasts"] | None = None
    # The name of the service that is out of reach. Commands with no service wait a minute for it.
    outage_of: str | None = None

    @property
    def is_temporary(self) -> bool:
        """Whether the trouble clears by itself, so that the failed run is no evidence."""
        return self.tries_in_a_search == math.inf


_WAIT_UNTIL_OVER = FailurePolicy(
    retries=math.inf, backs_off=True, tries_in_a_search=math.inf, notice="if-it-lasts"
)

FAILURE_POLICIES: dict[FailureCause, FailurePolicy] = {
    "commit": FailurePolicy(blames_commit=True, tries_in_a_search=2),
    "build": FailurePolicy(blames_commit=True, tries_in_a_search=1),
    "time-limit": FailurePolicy(blames_commit=True, tries_in_a_search=1, notice="at-once"),
    # The service stops waiting once the commit is no longer new.
    "not-published": FailurePolicy(
        blames_commit=True, retries=math.inf, backs_off=True, tries_in_a_search=1
    ),
    "not-served": FailurePolicy(blames_commit=True, tries_in_a_search=1),
    "suite": FailurePolicy(),
    "worker": FailurePolicy(),
    "worker-lost": FailurePolicy(retries=3),
    # The retries are limited, since the run may fill the disk itself.
    "disk-full": FailurePolicy(retries=3),
    "busy-host": replace(_WAIT_UNTIL_OVER, retries_if_awaited=3),
    "busy-gpus": _WAIT_UNTIL_OVER,
    "no-room": _WAIT_UNTIL_OVER,
    # The retries are limited, since the run may bring nodes down itself.
    "node-lost": FailurePolicy(retries=3),
    "remote": replace(_WAIT_UNTIL_OVER, outage_of="A git remote"),
    "index": replace(_WAIT_UNTIL_OVER, outage_of="A package index"),
    "hub": replace(_WAIT_UNTIL_OVER, outage_of="The model hub"),
    "registry": replace(_WAIT_UNTIL_OVER, outage_of="An image registry"),
}


def usual_cause(stage: Stage) -> FailureCause:
    """Return the cause of a failure at this stage, where nothing points to another."""
    if stage in ("placement", "worker"):
        return "worker"
    return "build" if stage == "build" else "commit"


def causes_with_notice(notice: Literal["at-once", "if-it-lasts"]) -> list[FailureCause]:
    return [cause for cause, policy in FAILURE_POLICIES.items() if policy.notice == notice]
