"""What vLLM says of itself at /metrics while it is loaded."""

import http.client
import re
import threading
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Self

# Each answer costs the server a few milliseconds of its event loop.
SCRAPE_PERIOD_S = 2
SCRAPE_TIMEOUT_S = 2
MAX_ANSWER_BYTES = 4 * 2**20
# No real count comes near it, and sums of smaller ones stay finite.
MAX_VALUE = 1e18

_SAMPLE = re.compile(
    r"^vllm:(num_requests_waiting|num_preemptions|prefix_cache_hits|prefix_cache_queries"
    r"|gpu_prefix_cache_hit_rate)(?:_total)?(?:\{.*\})? +([-+]?\d+(?:\.\d*)?(?:e[-+]?\d+)?)",
    re.MULTILINE,
)

# Every value of each name, over all instances and labels.
Scrape = dict[str, list[float]]


class EngineSampler:
    """Reads from entry to exit. A server that does not answer the first time is left alone."""

    def __init__(self, urls: Sequence[str]) -> None:
        self._urls = urls
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._sample, daemon=True)
        self.scrapes: list[Scrape] = []

    def __enter__(self) -> Self:
        self._read()
        if not self.scrapes:
            self._urls = ()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        self._read()

    def _sample(self) -> None:
        while self._urls and not self._done.wait(SCRAPE_PERIOD_S):
            self._read()

    def _read(self) -> None:
        texts = [_metrics_text(url) for url in self._urls]
        # Counters summed over only some instances would seem to fall.
        if all(texts) and (scrape := parse_scrape("\n".join(texts))):
            self.scrapes.append(scrape)


def parse_scrape(text: str) -> Scrape:
    values = defaultdict(list)
    for name, number in _SAMPLE.findall(text):
        if abs(float(number)) < MAX_VALUE:
            values[name].append(float(number))
    return dict(values)


def engine_metrics(scrapes: Sequence[Scrape]) -> dict[str, float]:
    """The first and last scrapes are of the idle server, before and after the load."""
    if len(scrapes) < 2:
        return {}
    first, *loaded, last = scrapes

    def gained(counter: str) -> float:
        return sum(last.get(counter, ())) - sum(first.get(counter, ()))

    metrics = {}
    if waiting := [sum(each[name]) for each in loaded if (name := "num_requests_waiting") in each]:
        metrics["queue_mean_requests"] = fmean(waiting)
    if "num_preemptions" in last:
        metrics["preemptions"] = gained("num_preemptions")
    if gained("prefix_cache_queries") > 0:
        metrics["prefix_hit_pct"] = (
            100 * gained("prefix_cache_hits") / gained("prefix_cache_queries")
        )
    # vLLM 0.6 gives a rate since its start, and -1 with the cache off.
    elif rates := [rate for rate in last.get("gpu_prefix_cache_hit_rate", ()) if rate >= 0]:
        metrics["prefix_hit_pct"] = 100 * fmean(rates)
    # A counter that was reset under load gives figures that cannot be, and missing is not zero.
    return {
        name: value
        for name, value in metrics.items()
        if 0 <= value <= (100 if name.endswith("_pct") else MAX_VALUE)
    }


def _metrics_text(url: str) -> str:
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
        pass
    finally:
        connection.close()
    return ""
