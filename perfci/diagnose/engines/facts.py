"""What one side's engine chose and counted, from its /metrics or else its log."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean

from perfci.diagnose.engines import ENGINES
from perfci.diagnose.engines.engine import Engine
from perfci.diagnose.evidence import Evidence


@dataclass(frozen=True, kw_only=True)
class EngineFacts:
    backends: Mapping[str, str]
    limits: Mapping[str, str]
    custom_scheduler: str | None
    # This is None if the engine's other lines are missing too, as when Ray drops an actor's log.
    captured_graphs: bool | None
    kv_cache_tokens: float | None
    preemptions: float | None
    prefix_hit_pct: float | None
    acceptance_length: float | None

    def in_words(self) -> dict[str, str]:
        values = {
            "scheduler class": (self.custom_scheduler, "{}"),
            "KV cache": (self.kv_cache_tokens, "{:,.0f} tokens"),
            "preemptions": (self.preemptions, "{:,.0f}"),
            "prefix cache hits": (self.prefix_hit_pct, "{:.0f}%"),
            "speculative acceptance length": (self.acceptance_length, "{:.1f} tokens"),
        }
        known = {name: form.format(v) for name, (v, form) in values.items() if v is not None}
        return {**self.backends, **self.limits, **known}


def facts_of(side: Evidence) -> EngineFacts:
    log, metrics = side.log, side.engine

    def figure(counted: float | None, logged: Callable[[Engine], float | None]) -> float | None:
        if counted is not None:
            return counted
        return next((value for value in map(logged, ENGINES) if value is not None), None)

    lengths = [float(each) for e in ENGINES for each in re.findall(e.acceptance_length, log)]
    captured = any(re.search(engine.graphs_captured, log) for engine in ENGINES)
    has_engine_lines = any(re.search(engine.config_line, log) for engine in ENGINES)
    schedulers = ({"class": e.custom_scheduler} for e in ENGINES if e.custom_scheduler)
    return EngineFacts(
        backends=_last_matches((engine.backends for engine in ENGINES), log),
        limits=_last_matches((engine.limits for engine in ENGINES), log),
        custom_scheduler=_last_matches(schedulers, log).get("class"),
        captured_graphs=captured if captured or has_engine_lines else None,
        kv_cache_tokens=figure(metrics.kv_cache_tokens, lambda e: e.kv_cache_tokens(log)),
        preemptions=figure(metrics.preemptions, lambda e: e.preemptions(log)),
        prefix_hit_pct=figure(metrics.prefix_hit_pct, lambda e: e.prefix_hit_pct(log)),
        # A gauge holds only the last few steps, and the log all of them.
        acceptance_length=fmean(lengths) if any(lengths) else metrics.acceptance_length,
    )


def _last_matches(tables: Iterable[Mapping[str, str]], log: str) -> dict[str, str]:
    return {
        name: matches[-1]
        for patterns in tables
        for name, pattern in patterns.items()
        if (matches := re.findall(pattern, log))
    }
