"""Where each side's time went, in parts that do not overlap."""

from collections.abc import Sequence

from perfci.diagnose.evidence import EngineMetrics, Evidence
from perfci.diagnose.requests import mean_e2e_ms, mean_ttft_ms
from perfci.wire.diagnosis import RankKernels, TimePart, TimePartName

LABELS: dict[TimePartName, str] = {
    "outside-engine": "outside the engine",
    "api-server": "the engine's API server",
    "queueing": "queueing",
    "prefill": "prefill",
    "first-token": "queueing and prefill",
    "device": "device work",
    "host": "the device waiting for the host",
    "decode": "decoding",
}
# One launch of each side cannot tell a smaller change in the whole from noise.
MIN_GROWTH = 0.03
# A part leads if it holds this share of the time added in all the parts that grew.
LEADING_SHARE = 0.6


def request_parts(base: Evidence, head: Evidence) -> tuple[TimePart, ...]:
    """Split the mean request's time. A part is split off only if both sides measured it."""
    if not (base.requests and head.requests):
        return ()

    base_ms, head_ms = _parts(base, head), _parts(head, base)
    return tuple(
        TimePart(name=name, base_ms=round(base_ms[name], 3), head_ms=round(head_ms[name], 3))
        for name in LABELS
        if name in base_ms
    )


def step_parts(ranks: Sequence[RankKernels]) -> tuple[TimePart, ...]:
    """Split the first rank's mean step, for traces that come without their requests."""
    if not (ranks and ranks[0].per_step):
        return ()
    base, head = ranks[0].base, ranks[0].head
    return (
        TimePart(name="device", base_ms=base.device_work_ms, head_ms=head.device_work_ms),
        TimePart(name="host", base_ms=base.device_idle_ms, head_ms=head.device_idle_ms),
    )


def added_ms(parts: Sequence[TimePart]) -> float:
    """Return how much longer head takes than base in all, or zero if that is within noise."""
    added = sum(part.head_ms - part.base_ms for part in parts)
    return added if added >= MIN_GROWTH * sum(part.base_ms for part in parts) else 0


def leading_part(parts: Sequence[TimePart]) -> TimePart | None:
    """Return the part that holds most of the added time, if one does."""
    if not added_ms(parts):
        return None
    growth = sum(max(0, part.head_ms - part.base_ms) for part in parts)
    return next((p for p in parts if p.head_ms - p.base_ms >= LEADING_SHARE * growth), None)


def _parts(side: Evidence, other: Evidence) -> dict[TimePartName, float]:
    names = ("queue_ms", "prefill_ms", "ttft_ms", "e2e_ms")
    shared = (name for name in names if getattr(other.engine, name) is not None)
    engine = EngineMetrics(**{name: getattr(side.engine, name) for name in shared})
    ttft_ms, e2e_ms = mean_ttft_ms(side.requests), mean_e2e_ms(side.requests)
    parts: dict[TimePartName, float] = {}
    # A proxy may hold back the first token alone, or the last.
    spans = ((ttft_ms, engine.ttft_ms), (e2e_ms, engine.e2e_ms))
    delays_ms = [seen - inside for seen, inside in spans if inside is not None]
    if delays_ms:
        parts["outside-engine"] = max(0, *delays_ms)
    first_token_ms = ttft_ms if engine.ttft_ms is None else min(ttft_ms, engine.ttft_ms)
    first_token_ms = min(first_token_ms, e2e_ms - sum(parts.values()))
    if engine.queue_ms is None:
        parts["first-token"] = first_token_ms
    else:
        parts["queueing"] = min(engine.queue_ms, first_token_ms)
        parts["prefill"] = first_token_ms - parts["queueing"]
        if engine.prefill_ms is not None and engine.ttft_ms is not None:
            # This covers tokenizing, and the round trip to the engine core.
            parts["api-server"] = max(0, parts["prefill"] - engine.prefill_ms)
            parts["prefill"] -= parts["api-server"]
    decode_ms = max(0, e2e_ms - sum(parts.values()))
    if side.device_busy_pct is None or other.device_busy_pct is None:
        parts["decode"] = decode_ms
    else:
        parts["device"] = decode_ms * side.device_busy_pct / 100
        parts["host"] = decode_ms - parts["device"]
    return parts
