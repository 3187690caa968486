"""The default service's memory, and how long `perfci demo` takes to find its regression."""

import argparse
import html
import json
import os
import re
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil

from dashboard.demo.repository import build_demo
from tests.support.repositories import Repository
from tests.support.service import Service

TOY_SERVER = Path(__file__).parents[1] / "tests/support/toy_server.py"
SCENARIOS, BATCH = 20, 100
VISITORS = 16
# Scenarios share a commit's checkout and its uncounted first launch, which keeps runs cheap.
SUITE = """
[project]
name = "toy"
repo = "repo"
poll_s = 5

[targets.toy]
kind = "command"
command = "{python} -S server.py {port}"
""" + "".join(
    f"""
[scenarios.chat-{number}]
subject = "toy"
on = ["manual"]
gpus_per_instance = 0
rounds = 1
min_effect_pct = 90
watch = ["tpot_p50_ms"]
workload = {{ concurrency = 2, requests = 2, warmup_requests = 0, output_tokens = 5 }}
"""
    for number in range(SCENARIOS)
)


def pss_mb(pid):
    """As if alone on the host: other programs that map the same libraries would lower it."""
    own, by_file = 0, defaultdict(int)
    for maps in _of_each_process(pid, psutil.Process.memory_maps):
        for mapped in maps:
            own += min(mapped.anonymous, mapped.pss)
            by_file[mapped.path] = max(by_file[mapped.path], mapped.rss - mapped.anonymous)
    return (own + sum(by_file.values())) / 1e6


def memory(folder):
    with Service(folder / "home", PERFCI_LOG_LEVEL="warning") as service:
        up = service.up()
        service.eventually(lambda: service.query("Worker.objects.count()"))
        print(f"idle, after starting: {pss_mb(up.process.pid):.0f} MB summed PSS")
        service.perfci("project", "add", build_demo(folder / "demo"))
        service.perfci("track", "demo", "main")
        service.settled_runs("demo")
        _visit(service, "/projects/demo/")
        print(f"idle, after a run and its charts: {pss_mb(up.process.pid):.0f} MB summed PSS")
        service.perfci("track", "demo", "..main")
        while not list(service.home.glob("mail/*.eml")):
            time.sleep(2)
        service.settled_runs("demo")
        for page in ("/", "/projects/demo/", "/alerts/1/", "/runs/1/"):
            _visit(service, page)
        print(f"idle, after an alert, its mail and its pages: {pss_mb(up.process.pid):.0f} MB")
        began = time.monotonic()
        up.stop()
        print(f"exit after SIGTERM: {time.monotonic() - began:.1f} s")


def growth(folder, runs):
    """Real runs by the local worker, on a toy engine. A first batch loads what loads lazily."""
    repository = Repository(folder / "repo")
    repository.commit(files={"server.py": TOY_SERVER.read_text(), "speed.json": "{}"})
    (folder / "perfci.toml").write_text(SUITE)
    with Service(folder / "home", PERFCI_LOG_LEVEL="warning") as service:
        up, readings = service.up(), []
        service.perfci("project", "add", folder / "perfci.toml")
        for _ in range(runs // BATCH + 1):
            done = _run_a_batch(service, repository)
            readings.append((done, pss_mb(up.process.pid), _open_files(up.process.pid)))
            print("idle after {:,} runs: {:.1f} MB summed PSS, {} open files".format(*readings[-1]))
            print("  its own memory by process:", _anonymous_mb_by_process(up.process.pid))
        for first, last in (
            (readings[0], readings[-1]),
            (readings[len(readings) // 2], readings[-1]),
        ):
            print(f"from run {first[0]:,} to {last[0]:,}: {last[1] - first[1]:+.1f} MB")


def _run_a_batch(service, repository):
    """Then look at the project's page and its charts. Returns how many runs are done in all."""

    def count(state):
        answer = service.http.get(f"/api/v1/projects/toy/runs?limit=1&state={state}")
        return answer.raise_for_status().json()["count"]

    before = repository.git("rev-parse", "main")
    for _ in range(BATCH // SCENARIOS):
        repository.commit(files={"CHANGES": str(time.time_ns())})
    asked = {"revisions": f"{before}..main"}
    service.http.post("/api/v1/projects/toy/track", json=asked).raise_for_status()
    while count("queued") or count("running") or count("queued"):
        time.sleep(2)
    # At once, so that every thread of the web server has started by the first reading.
    with ThreadPoolExecutor(VISITORS) as visitors:
        list(visitors.map(_visit, [service] * VISITORS, ["/projects/toy/"] * VISITORS))
    return count("done")


def _visit(service, path):
    """A page, and the charts that it loads."""
    page = service.http.get(path).raise_for_status().text
    for url in re.findall(r'data-src="([^"]+)"', page):
        service.http.get(html.unescape(url)).raise_for_status()


def _anonymous_mb_by_process(pid):
    """Growth can only be here, so this tells in which process to look."""

    def read(process):
        words = process.cmdline()
        part = next((each for each in ("worker", "up") if each in words), "web and others")
        return part, sum(min(each.anonymous, each.pss) for each in process.memory_maps()) / 1e6

    by_part = defaultdict(float)
    for part, size_mb in _of_each_process(pid, read):
        by_part[part] += size_mb
    return ", ".join(f"{part} {size_mb:.1f} MB" for part, size_mb in sorted(by_part.items()))


def _open_files(pid):
    return sum(_of_each_process(pid, psutil.Process.num_fds))


def _of_each_process(pid, read):
    root = psutil.Process(pid)
    for process in [root, *root.children(recursive=True)]:
        # A poll's git may end meanwhile.
        with suppress(psutil.NoSuchProcess):
            yield read(process)


def demo(folder):
    with Service(folder / "demo-home") as service:
        began = time.monotonic()
        alerts = json.loads(service.perfci("demo", "--no-serve", "--json"))["alerts"]
        print(f"demo: {time.monotonic() - began:.0f} s, load average {os.getloadavg()[0]:.1f}")
        print("runs:", *service.query("[run.kind for run in Run.objects.order_by('id')]"))
        subjects = service.query("dict(Commit.objects.values_list('sha', 'subject'))")
        for alert in alerts:
            print(
                f"alert: {subjects[alert['bad']]}: {[cause['kind'] for cause in alert['causes']]}"
            )


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.service", description=__doc__)
    parser.add_argument("--demo", action="store_true")
    parser.add_argument("--runs", type=int, help=f"watch its memory over this many, by {BATCH}s")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if given.runs:
            growth(Path(scratch), given.runs)
        else:
            (demo if given.demo else memory)(Path(scratch))


if __name__ == "__main__":
    main()
