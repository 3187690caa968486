"""A container's CPU quota that held the server back.

Libraries size their thread pools to the node. Under a quota those threads use up each period's
allowance early, and the kernel then stops all of the server until the next period.
"""

from typing import NamedTuple

from perfci.wire.diagnosis import Cause

# A server counts as throttled only if it is stopped in this share of the quota's periods.
MIN_THROTTLED_SHARE = 0.1
# Throttling explains a slowdown only if head was throttled this many times as often as base.
MIN_RATIO = 1.5

_ADVICE = (
    "Set OMP_NUM_THREADS and the other thread pools to the quota or below, or raise the "
    "container's CPU limit."
)


class Throttling(NamedTuple):
    quota_cpus: float
    # The share of the quota's periods in which the kernel stopped the server.
    share: float
    # The most threads that the server had at once.
    threads: int


def throttling_causes(
    base: Throttling | None, head: Throttling | None, sides: tuple[str, str]
) -> list[Cause]:
    if not (base and head and head.share >= max(MIN_THROTTLED_SHARE, MIN_RATIO * base.share)):
        return []
    cause = Cause(
        kind="cpu-throttling",
        headline="the CPU quota throttles the server",
        summary=f"The server started {head.threads} threads under a quota of {head.quota_cpus:g} "
        f"CPUs, and was throttled in {head.share:.0%} of the quota's periods.",
        evidence=(
            f"Throttled periods: {base.share:.0%} in {sides[0]}, {head.share:.0%} in {sides[1]}.",
            f"Threads: {base.threads} in {sides[0]}, {head.threads} in {sides[1]}.",
        ),
        advice=_ADVICE,
    )
    return [cause]


def throttling_notes(
    base: Throttling | None, head: Throttling | None, sides: tuple[str, str]
) -> list[str]:
    """Mention throttling that is not the cause, since it still affects every figure."""
    if throttling_causes(base, head, sides):
        return []
    return [
        f"A quota of {each.quota_cpus:g} CPUs throttled {side}'s server, which started "
        f"{each.threads} threads, in {each.share:.0%} of its periods. {_ADVICE}"
        for side, each in zip(sides, (base, head), strict=True)
        if each and each.share >= MIN_THROTTLED_SHARE
    ]
