"""Requests that are spread unevenly over the instances."""

from collections import Counter
from collections.abc import Iterator, Sequence

from perfci.diagnose.amounts import z_score
from perfci.diagnose.causes.case import Case
from perfci.diagnose.engines.llumnix import DISPATCHED
from perfci.diagnose.evidence import Evidence
from perfci.wire.diagnosis import Cause

# The busiest instance's requests, against an even share.
MIN_IMBALANCE = 1.3
MIN_Z_SCORE = 3.5


def uneven_dispatch(case: Case) -> Iterator[Cause]:
    base, head = _requests_per_instance(case.base), _requests_per_instance(case.head)
    if not (sum(base) and sum(head)):
        return
    if len(case.head.requests_per_instance) < 2:
        # An instance that got nothing is in no log line.
        head += [0] * (len(base) - len(head))
    if len(head) < 2 or _imbalance(head) < MIN_IMBALANCE * _imbalance(base):
        return
    if z_score(sum(head) - head[0], head[0], 1 / (len(head) - 1)) >= MIN_Z_SCORE:
        yield Cause(
            kind="uneven-dispatch",
            headline="requests are dispatched unevenly",
            summary=f"One of {len(head)} instances gets {head[0] / sum(head):.0%} of the requests.",
            evidence=(case.contrast("Requests per instance", base, head),),
            advice="Check the dispatch policy, and that the load that it sees is fresh.",
        )


def _requests_per_instance(side: Evidence) -> list[int]:
    # The load client sees a layer as one instance, so only the layer's log can tell.
    if len(side.requests_per_instance) > 1:
        return sorted(side.requests_per_instance, reverse=True)
    # Any more names than instances come from garbled lines.
    logged = Counter(DISPATCHED.findall(side.log)).most_common(side.instances)
    return [count for _, count in logged]


def _imbalance(counts: Sequence[int]) -> float:
    return max(counts) * len(counts) / sum(counts)
