"""Read an engine's /metrics while it is under load."""

import http.client
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from statistics import fmean

from prometheus_client.parser import text_string_to_metric_families

from perfci.diagnose.engines import ENGINES
from perfci.diagnose.engines.engine import EngineMetric
from perfci.diagnose.evidence import EngineMetrics
from perfci.system.periodic import every

# Each answer costs the server a few milliseconds of its event loop.
SCRAPE_PERIOD_S = 2
SCRAPE_TIMEOUT_S = 2
MAX_ANSWER_BYTES = 4 * 2**20
# No real count comes near it, and sums of smaller ones stay finite.
MAX_VALUE = 1e18

_ENGINE_BY_PREFIX = {engine.metric_prefix: engine for engine in ENGINES}
_SAMPLE_LINE = re.compile(r"^([a-z]+)[:_](\w+?)(?:_total)?[{ \t].*", re.MULTILINE)

# Every value of each series, over all instances and labels.
Scrape = dict[EngineMetric, list[float]]


@contextmanager
def scraping(urls: Sequence[str]) -> Iterator[list[Scrape]]:
    """While the block runs, scrape the servers whose first answer has an engine's metrics."""
    texts = {url: _metrics_text(url) for url in urls}
    engines = {url: text for url, text in texts.items() if text and parse_scrape(text)}
    # A server that does not answer may be an engine too, so sums over the others would be wrong.
    if not engines or None in texts.values():
        yield []
        return
    scrapes = [parse_scrape("\n".join(engines.values()))]

    def read() -> None:
        if found := scrape(list(engines)):
            scrapes.append(found)

    with every(SCRAPE_PERIOD_S, read):
        yield scrapes
    read()


def scrape(urls: Sequence[str]) -> Scrape:
    """Return nothing unless all servers answer, since a partial sum would seem to fall."""
    texts = [_metrics_text(url) or "" for url in urls]
    return parse_scrape("\n".join(texts)) if all(texts) else {}


def parse_scrape(text: str) -> Scrape:
    """Only the wanted lines are parsed, since this runs beside the load client."""
    values = defaultdict(list)
    for line in _SAMPLE_LINE.finditer(text):
        engine, name = _ENGINE_BY_PREFIX.get(line[1]), line[2]
        if engine is None or name not in engine.series:
            continue
        # Skip a malformed line, and keep the others.
        with suppress(ValueError, LookupError, OverflowError):
            (family,) = text_string_to_metric_families(line[0])
            sample, read_labels = family.samples[0], engine.read_labels.get(name)
            value = read_labels(sample.labels) if read_labels else float(sample.value)
            # vLLM 0.6 gives -1 for the hit rate of a cache that is off.
            if 0 <= value < MAX_VALUE:
                values[engine.series[name]].append(value)
    return dict(values)


def metrics_between(first: Scrape, last: Scrape) -> EngineMetrics:
    def gained(counter: EngineMetric) -> float | None:
        amount = sum(last.get(counter, ())) - sum(first.get(counter, ()))
        # A counter that was reset under load is unknown, not zero.
        return amount if counter in last and amount >= 0 else None

    def ratio(amount: EngineMetric, count: EngineMetric, scale: float = 1) -> float | None:
        top, bottom = gained(amount), gained(count)
        return scale * top / bottom if top is not None and bottom else None

    def gauge(series: EngineMetric, scale: float = 1) -> float | None:
        return scale * fmean(last[series]) if series in last else None

    hit_pct = ratio(EngineMetric.PREFIX_HITS, EngineMetric.PREFIX_QUERIES, 100)
    if hit_pct is None:
        hit_pct = gauge(EngineMetric.PREFIX_HIT_RATE, 100)
    accepted = ratio(EngineMetric.ACCEPTED_DRAFT_TOKENS, EngineMetric.DRAFTS)
    # Each step yields one token beside the drafted ones that it accepts.
    acceptance_length = gauge(EngineMetric.ACCEPTANCE_LENGTH) if accepted is None else 1 + accepted
    return EngineMetrics(
        queue_ms=ratio(EngineMetric.QUEUE_SECONDS, EngineMetric.QUEUE_COUNT, 1000),
        prefill_ms=ratio(EngineMetric.PREFILL_SECONDS, EngineMetric.PREFILL_COUNT, 1000),
        ttft_ms=ratio(EngineMetric.TTFT_SECONDS, EngineMetric.TTFT_COUNT, 1000),
        e2e_ms=ratio(EngineMetric.E2E_SECONDS, EngineMetric.E2E_COUNT, 1000),
        steps=gained(EngineMetric.STEPS),
        preemptions=gained(EngineMetric.PREEMPTIONS),
        prefix_hit_pct=hit_pct if hit_pct is not None and hit_pct <= 100 else None,
        acceptance_length=acceptance_length or None,
        kv_cache_tokens=min(last.get(EngineMetric.KV_CACHE_TOKENS, ()), default=0) or None,
    )


def engine_metrics(scrapes: Sequence[Scrape]) -> dict[str, float]:
    """Return a trial's metrics. The first and last scrapes are of the idle server."""
    if len(scrapes) < 2:
        return {}
    first, *loaded, last = scrapes
    counted = metrics_between(first, last)
    waiting = EngineMetric.WAITING_REQUESTS
    queues = [each[waiting] for each in loaded if waiting in each]
    metrics = {
        "queue_mean_requests": fmean(map(sum, queues)) if queues else None,
        "preemptions": counted.preemptions,
        "prefix_hit_pct": counted.prefix_hit_pct,
    }
    return {name: value for name, value in metrics.items() if value is not None}


def _metrics_text(url: str) -> str | None:
    """Return None where there is no answer, and no text where there is no such page."""
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=SCRAPE_TIMEOUT_S)
    try:
        # vLLM redirects the path without a slash in some versions, and the one with it in others.
        for path in ("/metrics", "/metrics/"):
            connection.request("GET", path)
            response = connection.getresponse()
            body = response.read(MAX_ANSWER_BYTES)
            if response.status // 100 != 3:
                return body.decode(errors="replace") if response.status == 200 else ""
    except (OSError, http.client.HTTPException):
        return None
    finally:
        connection.close()
    return ""
