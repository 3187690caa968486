"""One change in words. A bare sign never reaches a reader."""

import math
from collections.abc import Sequence

from perfci.analysis.verdicts import worsening_range
from perfci.metrics import METRICS
from perfci.stats.changes import worse_sign
from perfci.stats.failed_requests import ERROR_RATE
from perfci.wire.results import Change

# How a change of overhead reads, for the worse and for the better.
_OVERHEAD_WORDS = ("further behind", "less far behind")

_Words = tuple[str, str]


def metric_label(metric: str) -> str:
    return METRICS[metric].label if metric in METRICS else metric


def percent_phrase(metric: str, change_pct: float | None, *, judged: bool = True) -> str:
    """Such as "6.7% slower (worse)", from a change in the metric's own direction."""
    return _sized(metric, change_pct, _words(metric), judged=judged)


def change_phrase(metric: str, change: Change, *, interval: bool = False) -> str:
    """Such as "6.7% slower (worse)", "unchanged", or "inconclusive: about 3.1% slower"."""
    return _change(metric, change, _words(metric), interval=interval)


def overhead_change_phrase(metric: str, change: Change, *, interval: bool = False) -> str:
    """Such as "10.0% further behind (worse)", from an entry of `Verdict.overhead_change`."""
    return _change(metric, change, _OVERHEAD_WORDS, interval=interval)


def interval_phrase(metric: str, change: Change) -> str:
    """Such as "between 5.1% and 8.3% slower", or "between 0.4% faster and 1.2% slower"."""
    return _interval(metric, change, _words(metric))


def overhead_phrase(metric: str, overhead_pct: float, reference: str = "the reference") -> str:
    """Such as "6.7% slower than vllm (worse)", from an overhead that is positive when worse."""
    if _rounds_to_zero(overhead_pct):
        return f"level with {reference}"
    size = percent_phrase(metric, worse_sign(metric) * overhead_pct, judged=False)
    return f"{size} than {reference} ({'worse' if overhead_pct > 0 else 'better'})"


def amount(metric: str, size_pct: float) -> str:
    size = abs(size_pct)
    digits = f"{size:,.0f}" if size >= 100 else f"{size:.1f}"
    if metric == ERROR_RATE:
        return f"{size:.2g} points" if 0 < size < 0.1 else f"{digits} points"
    return f"{digits}%"


def listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def sentence(text: str) -> str:
    is_percentile = text[1:2].isdigit()
    return f"{text if is_percentile else text[:1].upper() + text[1:]}."


def _words(metric: str) -> _Words:
    known = METRICS.get(metric)
    return (known.worse_word, known.better_word) if known else ("higher", "lower")


def _rounds_to_zero(size_pct: float) -> bool:
    return abs(size_pct) < 0.05


def _sized(metric: str, change_pct: float | None, words: _Words, *, judged: bool) -> str:
    if change_pct is None:
        return "not measured"
    if change_pct == 0 or (metric != ERROR_RATE and _rounds_to_zero(change_pct)):
        return "the same"
    is_better = worse_sign(metric) * change_pct < 0
    size = f"{amount(metric, change_pct)} {words[is_better]}"
    return f"{size} ({'better' if is_better else 'worse'})" if judged else size


def _change(metric: str, change: Change, words: _Words, *, interval: bool) -> str:
    is_better = change.outcome == "improved"
    if change.outcome == "unchanged":
        phrase = "unchanged"
    elif change.outcome in ("regressed", "improved") and change.change_pct is None:
        return f"immeasurably {words[is_better]} ({'better' if is_better else 'worse'})"
    elif change.outcome in ("regressed", "improved"):
        phrase = _sized(metric, change.change_pct, words, judged=True)
    elif change.change_pct is None:
        return "inconclusive: the sides could not be compared"
    else:
        phrase = f"inconclusive: about {_sized(metric, change.change_pct, words, judged=False)}"
    return f"{phrase}, {_interval(metric, change, words)}" if interval else phrase


def _interval(metric: str, change: Change, words: _Words) -> str:
    least, most = worsening_range(metric, change)
    worse, better = words
    if math.isinf(least) or math.isinf(most):
        return "with too few rounds to bound it"
    if least >= 0:
        return f"between {amount(metric, least)} and {amount(metric, most)} {worse}"
    if most <= 0:
        return f"between {amount(metric, most)} and {amount(metric, least)} {better}"
    return f"between {amount(metric, least)} {better} and {amount(metric, most)} {worse}"
