"""Time added between the client and the engine: in a router, a proxy or the HTTP server."""

from collections.abc import Sequence

from perfci.diagnose.causes.case import Case, Suspect
from perfci.diagnose.requests import mean_e2e_ms, mean_ttft_ms
from perfci.wire.diagnosis import Cause, TimePart

OUTSIDE_ENGINE = "outside-engine"
MIN_ADDED_MS = 3
MIN_RATIO = 2
# The client's TTFT or end-to-end latency must grow by this share.
MIN_TTFT_SHARE, MIN_E2E_SHARE = 0.15, 0.03

_MEASURED_AS = {
    OUTSIDE_ENGINE: "The client's mean latency less the engine's own",
    "api-server": "The engine's TTFT less its queueing and prefill",
}


def with_outside_engine(case: Case, suspects: Sequence[Suspect]) -> list[Cause]:
    """Return the suspects' causes, led by time added outside the engine if that is clear.

    A suspect with a known mechanism that could explain that time stays ahead of it.
    """
    causes = [suspect.cause for suspect in suspects]
    grown = [p for p in case.time_parts if p.name in _MEASURED_AS and _is_clear(case, p)]
    if not grown:
        return causes
    part = max(grown, key=lambda each: each.head_ms - each.base_ms)
    added_ms = part.head_ms - part.base_ms
    # A function can delay a request by at most its share of the request's time.
    could_explain = [
        suspect.cause
        for suspect in suspects
        if not suspect.in_step and suspect.share * mean_e2e_ms(case.head.requests) >= added_ms / 2
    ]
    function = could_explain[0].function if could_explain else None
    evidence = [
        case.contrast(_MEASURED_AS[part.name], f"{part.base_ms:,.1f} ms", f"{part.head_ms:,.1f} ms")
    ]
    if function:
        evidence.append(f"Outside the engine's steps, most time was added in {function}.")
    cause = Cause(
        kind=OUTSIDE_ENGINE,
        headline="time is added outside the engine",
        summary=f"Each request spends {added_ms:,.0f} ms longer between the client and the engine.",
        function=function,
        evidence=tuple(evidence),
        advice="Look in the router or HTTP server for a timer that batches tokens, a lock, "
        "buffering, or a socket without TCP_NODELAY.",
    )
    first = [each for each in could_explain[:1] if each.known]
    return [*first, cause, *(each for each in causes if each not in first)]


def _is_clear(case: Case, part: TimePart) -> bool:
    """Check that the part grew beyond noise, and is most of the delay that the client saw."""
    added_ms = part.head_ms - part.base_ms
    if added_ms < MIN_ADDED_MS or part.head_ms < MIN_RATIO * part.base_ms:
        return False
    for mean_ms, least_share in ((mean_ttft_ms, MIN_TTFT_SHARE), (mean_e2e_ms, MIN_E2E_SHARE)):
        before_ms = mean_ms(case.base.requests)
        seen_ms = mean_ms(case.head.requests) - before_ms
        if least_share * before_ms <= seen_ms <= 2 * added_ms:
            return True
    return False
