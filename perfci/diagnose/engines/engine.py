"""The form in which an engine is described. Patterns are regular expressions for its log."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto


class EngineMetric(Enum):
    """What a series at /metrics holds, whichever engine names it."""

    WAITING_REQUESTS = auto()
    PREEMPTIONS = auto()
    PREFIX_HITS = auto()
    PREFIX_QUERIES = auto()
    PREFIX_HIT_RATE = auto()
    KV_CACHE_TOKENS = auto()
    DRAFTS = auto()
    ACCEPTED_DRAFT_TOKENS = auto()
    ACCEPTANCE_LENGTH = auto()
    STEPS = auto()
    QUEUE_SECONDS = auto()
    QUEUE_COUNT = auto()
    PREFILL_SECONDS = auto()
    PREFILL_COUNT = auto()
    TTFT_SECONDS = auto()
    TTFT_COUNT = auto()
    E2E_SECONDS = auto()
    E2E_COUNT = auto()


@dataclass(frozen=True, kw_only=True)
class Engine:
    # What its metrics' names start with, before a colon or an underscore.
    metric_prefix: str
    # Keys are the rest of a series' name, without a counter's "_total".
    series: Mapping[str, EngineMetric]
    # These read the series whose value is in their labels.
    read_labels: Mapping[str, Callable[[Mapping[str, str]], float]] = field(default_factory=dict)

    # This pattern captures the whole configuration, as name=value pairs.
    config_line: str
    # Log lines that override the logged configuration, as (pattern, setting, value).
    announcements: tuple[tuple[str, str, str], ...] = ()
    # Flags that turn off a setting which it logs by another name.
    negated_flags: Mapping[str, str] = field(default_factory=dict)
    # The settings that turn each feature off, and the value that does.
    overlap_off: Mapping[str, str]
    prefix_caching_off: Mapping[str, str]
    graphs_off: Mapping[str, str]
    # Each pattern captures the back end that the engine chose. The last match counts.
    backends: Mapping[str, str]
    # The settings that name each back end. An engine may log no choice where it was given one.
    backend_settings: Mapping[str, tuple[str, ...]]
    limits: Mapping[str, str]
    graphs_captured: str
    custom_scheduler: str | None = None
    custom_scheduler_setting: str | None = None
    # Each of these reads a figure from the log, and returns None if it is not there.
    kv_cache_tokens: Callable[[str], float | None]
    preemptions: Callable[[str], float | None]
    prefix_hit_pct: Callable[[str], float | None]
    acceptance_length: str

    # The function that runs steps while outputs are processed alongside, and the one that does not.
    overlapped_step: str
    plain_step: str
    processes_outputs: str
    # Patterns for the names of settings that size the KV cache, or cap the requests that run.
    sizes_cache: str
    limits_streams: str
