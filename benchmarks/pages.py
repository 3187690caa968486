"""How fast the dashboard's pages and charts are, with 10,000 and with 100,000 runs stored.

    python -m benchmarks.pages [--database sqlite|postgresql] [--samples N] [--runs N]

The project has the standard workloads, timed and counted, each with its own series.
Requests go through Django's whole stack in this process, with no web server. The two sizes take
turns, so that both meet the same machine. CPU time includes PostgreSQL's.
"""

import argparse
import contextlib
import gc
import os
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import django
import numpy as np

PAGE_MS, CACHED_CHART_MS, CHART_MS, MOST_KB, MOST_GROWTH = 100, 30, 500, 500, 1.5
CHART_WIDTH = 540


class Store:
    """A database with a history in it, and a signed-in maintainer."""

    def __init__(self, url, runs):
        from django.core.management import call_command
        from django.db.utils import ConnectionHandler
        from django.test import Client

        from dashboard.config.environment import database
        from dashboard.models import Token, User
        from perfci.suite.standard import standard_tables
        from tests.support.long_history import long_history, pages_of

        os.environ["PERFCI_DATABASE_URL"] = url
        self.connection = ConnectionHandler({"default": database()})["default"]
        self.use()
        call_command("migrate", verbosity=0)
        self.backend = None
        if self.connection.vendor == "postgresql":
            # Only while filling it: checking millions of foreign keys takes minutes.
            self.sql("SET session_replication_role = replica")
        project = long_history(runs // len(standard_tables()), "standard")
        if self.connection.vendor == "postgresql":
            self.sql("RESET session_replication_role")
            # As autovacuum would have, long before the history grew this large.
            self.sql("VACUUM ANALYZE")
            self.backend = self.connection.connection.info.backend_pid
        self.pages = pages_of(project)
        trend = f"{project.get_absolute_url()}chart.svg?width={CHART_WIDTH}"
        self.charts = {
            "trend, last 100": trend,
            "trend, all": f"{trend}&last=all",
            "trend, overlaid": f"{trend}&overlay=scenarios",
            "distribution": f"{self.pages['compare run']}charts/ttft.svg?width={CHART_WIDTH}",
        }
        self.client = Client(headers={"Authorization": f"Bearer {Token.issue('benchmark')}"})
        self.client.force_login(User.objects.create(username="benchmark", is_maintainer=True))

    def use(self):
        django.db.connections["default"] = self.connection

    def sql(self, statement):
        with self.connection.cursor() as cursor:
            cursor.execute(statement)

    def cpu_s(self):
        server = Path(f"/proc/{self.backend}/schedstat").read_text() if self.backend else "0"
        return time.process_time() + int(server.split()[0]) / 1e9

    def get(self, url):
        """Wall and CPU time in ms, the count of queries, and the size in KB."""
        self.use()
        queries = []
        with self.connection.execute_wrapper(lambda run, *call: queries.append(1) or run(*call)):
            cpu_s, wall_s = self.cpu_s(), time.perf_counter()
            response = self.client.get(url)
            wall_s, cpu_s = time.perf_counter() - wall_s, self.cpu_s() - cpu_s
        assert response.status_code == 200, (url, response.status_code)
        return wall_s * 1000, cpu_s * 1000, len(queries), len(response.content) / 1000


def measure(small, large, samples):
    """Yield each row's name, its limit, and its samples at both sizes."""
    from django.core.cache import cache

    rows = [(name, PAGE_MS, "pages", name) for name in large.pages]
    for name in large.charts:
        rows += [(f"{name}, drawn", CHART_MS, "charts", name)]
        rows += [(f"{name}, cached", CACHED_CHART_MS, "charts", name)]
    for label, limit_ms, table, name in rows:
        is_drawn, taken = limit_ms == CHART_MS, defaultdict(list)
        for _ in range(1 + (samples // 2 if is_drawn else samples)):
            for store in (small, large):
                if is_drawn:
                    cache.clear()
                taken[store].append(store.get(getattr(store, table)[name]))
        # The first compiles templates, or fills the cache.
        yield label, limit_ms, np.array(taken[small][1:]), np.array(taken[large][1:])


def report(name, urls, samples, runs):
    print(f"\n{name}: filling, with a load average of {os.getloadavg()[0]:.1f}", flush=True)
    small, large = Store(urls[0], runs // 10), Store(urls[1], runs)
    # As the web server does once it has loaded, so that no page pays to scan what never changes.
    gc.collect()
    gc.freeze()
    print(f"{f'with {runs:,} runs':26} p50 ms  p95 ms  CPU ms  growth  queries     KB")
    missed = 0
    for label, limit_ms, before, after in measure(small, large, samples):
        p50_ms, p95_ms = np.percentile(after[:, 0], [50, 95])
        cpu_ms, size_kb = np.median(after[:, 1]), after[:, 3].max()
        # Of median CPU time, from a tenth of the runs: a busy machine moves it least.
        growth = cpu_ms / np.median(before[:, 1])
        queries = {int(np.median(each[:, 2])) for each in (before, after)}
        faults = {
            f"over {limit_ms} ms": p95_ms >= limit_ms,
            "grew": limit_ms == PAGE_MS and growth >= MOST_GROWTH,
            "more queries": limit_ms == PAGE_MS and len(queries) > 1,
            "too large": size_kb > MOST_KB,
        }
        misses = ", ".join(fault for fault, is_so in faults.items() if is_so)
        missed += bool(misses)
        print(
            f"{label:26} {p50_ms:6.1f}  {p95_ms:6.1f}  {cpu_ms:6.1f}  {growth:5.2f}x  "
            f"{max(queries):7}  {size_kb:5.0f}  {misses and 'MISSED: '}{misses}".rstrip(),
            flush=True,
        )
    for store in (small, large):
        store.connection.close()
    return missed


@contextlib.contextmanager
def postgresql(_folder):
    import psycopg

    from tests.support.service import postgres_server

    with postgres_server() as url:
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("CREATE DATABASE small")
        yield f"{url.rpartition('/')[0]}/small", url


@contextlib.contextmanager
def sqlite(folder):
    yield f"sqlite:///{folder}/small.sqlite3", f"sqlite:///{folder}/large.sqlite3"


def main():
    databases = {"sqlite": sqlite, "postgresql": postgresql}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--database", choices=databases, help="default: both")
    parser.add_argument("--samples", type=int, default=20)
    parser.add_argument("--runs", type=int, default=100_000, help="at least 20,000")
    options = parser.parse_args()
    missed = 0
    with tempfile.TemporaryDirectory(prefix="perfci-pages-") as folder:
        for name in [name for name in os.environ if name.startswith("PERFCI_")]:
            del os.environ[name]
        os.environ.update(PERFCI_HOME=folder, DJANGO_SETTINGS_MODULE="dashboard.settings")
        os.environ["PERFCI_LOG_LEVEL"] = "warning"
        django.setup()
        for name in [options.database] if options.database else databases:
            with databases[name](folder) as urls:
                missed += report(name, urls, options.samples, options.runs)
    sys.exit(1 if missed else 0)


if __name__ == "__main__":
    main()
