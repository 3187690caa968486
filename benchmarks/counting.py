"""Count real servers with and without planted faults, and judge the counts as a comparison does.

Usage: python -m benchmarks.counting FOLDER [--launches 4] [--busy 4] [SERVER]...

SERVER is vllm, python-router or vllm-router; with none, all run. Run tests/engines/setup.sh first,
and this in a network namespace, as `make test-engines` does. A launch of vLLM takes about two
minutes of CPU and 2 GB. Launches are kept in FOLDER and reused.

Launches are dear, so each has one window for each fault, and a window is compared only with the
same window of another launch. Each fault is sized to add 3% to one process.
"""

import argparse
import json
import struct
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

from perfci.analysis.verdicts import verdict_of, wants_another_round
from perfci.diagnose.amounts import totals
from perfci.diagnose.counts import COUNTS_NAME, WindowCounts
from perfci.diagnose.diagnosis import diagnose
from perfci.diagnose.evidence import Evidence
from perfci.metrics import GAP_INSTRUCTIONS, INSTRUCTIONS, Role, instructions_of
from perfci.system.processes import ProcessTree, free_port
from perfci.wire.results import Plan, Trial, Verdict
from tests.support.engines import ENGINES, MODEL
from workers.failures import StageFailed
from workers.runner.counting import count_round
from workers.runner.progress import Clock
from workers.runner.rounds import open_bench
from workers.runner.trials import Task
from workers.standalone.runner import Standalone

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures" / "planted_faults"
FAULT_SHARE = 0.03
# About how many instructions one unit of each kind of work takes.
UNIT_INSTRUCTIONS = {
    **{"loop": 72, "copy": 17, "native": 14.7},
    **{"weigh_workers": 6, "copy_history": 0.1, "grow_buffers": 140},
}


class Fault(NamedTuple):
    role: Role
    module: str
    method: str
    work: str

    @property
    def function(self) -> str:
        return self.method.rpartition(".")[2]


_UVICORN = ("uvicorn.protocols.http.httptools_impl", "RequestResponseCycle.send")
FAULTS = {
    "vllm": (
        Fault("engine_core", "vllm.v1.core.sched.scheduler", "Scheduler.schedule", "loop"),
        Fault("engine_core", "vllm.v1.request", "Request.append_output_token_ids", "copy"),
        Fault(
            "engine_core",
            "vllm.v1.core.kv_cache_manager",
            "KVCacheManager.allocate_slots",
            "native",
        ),
        Fault(
            "engine_core", "vllm.v1.core.sched.scheduler", "Scheduler.update_from_output", "copy"
        ),
        Fault("api_server", "zmq.sugar.socket", "Socket.send_multipart", "loop"),
        Fault(
            "api_server",
            "vllm.v1.engine.output_processor",
            "OutputProcessor.process_outputs",
            "loop",
        ),
        Fault(
            "api_server", "vllm.v1.engine.detokenizer", "BaseIncrementalDetokenizer.update", "copy"
        ),
        Fault("api_server", "vllm.v1.metrics.loggers", "PrometheusStatLogger.record", "native"),
        Fault("api_server", "prometheus_client.metrics", "Histogram.observe", "native"),
        Fault("api_server", *_UVICORN, "loop"),
    ),
    "python-router": (
        Fault("layer", "httpx._client", "BaseClient.build_request", "loop"),
        Fault("layer", "httpx._decoders", "ByteChunker.decode", "copy"),
        Fault("layer", "h11._connection", "Connection.next_event", "native"),
        Fault(
            "layer",
            "httpcore._async.connection_pool",
            "AsyncConnectionPool._assign_requests_to_connections",
            "loop",
        ),
        Fault("layer", *_UVICORN, "copy"),
    ),
    "vllm-router": tuple(
        Fault("layer", "switched", name, name)
        for name in ("weigh_workers", "copy_history", "grow_buffers")
    ),
}


class Window(NamedTuple):
    plan: Plan
    trial: Trial
    counts: WindowCounts


def suite_of(server: str, folder: Path, flags: str) -> str:
    faults = ",".join(":".join(fault[1:]) for fault in FAULTS[server])
    switched = f"{{python}} {FIXTURES}/switched.py {folder}/switch {faults}"
    target: dict[str, object] = {"interpreter": f"{ENGINES}/current", "fronts": "engine"}
    scenario = {"subject": "server", "device": "simulated", "model": str(MODEL)}
    if server == "vllm":
        del target["fronts"]
        line = "vllm.entrypoints.cli.main serve {model} --host {host} --port {port}"
        target["command"] = f"{switched} {line} --max-model-len 512 {flags}"
    elif server == "python-router":
        target["command"] = f"{switched} python_router {{port}} {{upstreams}}"
    else:
        library = folder / "switched.so"
        build = ["cc", "-O0", "-shared", "-fPIC", FIXTURES / "switched.c", "-o", library]
        subprocess.run(build, check=True, timeout=300)
        target["command"] = (
            f"env LD_PRELOAD={library} PLANTED_SWITCH={folder}/switch vllm-router --host {{host}} "
            "--port {port} --worker-urls {upstreams} --policy round_robin "
            f"--prometheus-port {free_port()}"
        )
    engine = {"command": f"{sys.executable} {FIXTURES}/steady_engine.py {{port}}"}
    every = {"kind": "command", "ready_timeout_s": 1800}
    tables = {
        "targets.server": every | target,
        **({"targets.engine": every | engine} if "fronts" in target else {}),
        "scenarios.counted": scenario | {"watch": [INSTRUCTIONS, GAP_INSTRUCTIONS]},
        "scenarios.counted.workload": {"concurrency": 12, "requests": 24, "output_tokens": 48},
    }
    return "".join(
        f"[{title}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())
        for title, table in tables.items()
    )


def launched(
    folder: Path, server: str, healthy: "Future[list[Window]] | None" = None, flags: str = ""
) -> list[Window]:
    """Launch once. With a `healthy` launch to size them by, each window has its fault on."""
    windows = [folder / str(number) for number in range(1 if flags else len(FAULTS[server]))]
    if not (windows[-1] / "trial.json").exists():
        for window in windows:
            window.mkdir(parents=True, exist_ok=True)
        _launch(folder, windows, server, healthy, flags)
    return [
        Window(
            Plan.model_validate_json((folder / "plan.json").read_text()),
            Trial.model_validate_json((window / "trial.json").read_text()),
            WindowCounts.load(window / COUNTS_NAME),
        )
        for window in windows
    ]


def _launch(
    folder: Path,
    windows: list[Path],
    server: str,
    healthy: "Future[list[Window]] | None",
    flags: str,
) -> None:
    (folder / "switch").write_bytes(bytes(16))
    (folder / "perfci.toml").write_text(suite_of(server, folder, flags))
    host = Standalone(folder / "perfci.toml", (), "none")
    plan = host.plan("track", host.scenarios[0].model_copy(update={"reference": None}), head="")
    (folder / "plan.json").write_text(plan.model_dump_json())
    settings = enumerate(FAULTS[server])

    def turn_next_fault_on(activity: str) -> None:
        """A launch announces each of its workloads just before it warms up for it."""
        print(f"{folder.name}: {activity}", file=sys.stderr)
        if healthy and activity.endswith(": load"):
            index, fault = next(settings)
            amount = amount_of(fault, healthy.result()[index])
            with (folder / "switch").open("r+b") as switch:
                switch.write(struct.pack("qq", index + 1, amount))

    with open_bench(plan, host.placement, threading.Event(), None, Clock(lambda _: None)) as bench:
        bench = replace(bench, announce=turn_next_fault_on)
        tasks = {"head": [Task(plan, window) for window in windows]}
        served = count_round(bench, tasks, 0, is_first=False)["head"]
    for window, outcome in zip(windows, served, strict=True):
        if isinstance(outcome, StageFailed):
            raise outcome
        (window / "trial.json").write_text(outcome.trial.model_dump_json())


def judged(rounds: list[tuple[Window, Window]]) -> Verdict:
    """Take these rounds of base and head in turn, for as long as a comparison would go on."""
    plan = rounds[0][0].plan.model_copy(update={"kind": "compare", "base": "base"})
    trials: list[Trial] = []
    for index, sides in enumerate(rounds):
        for arm, side in zip(("base", "head"), sides, strict=True):
            update = {"round": index, "arm": arm, "arms": ("base", "head")}
            trials.append(side.trial.model_copy(update=update))
        if not wants_another_round(plan, trials):
            break
    return verdict_of(plan, trials)


def first_cause(base: Window, head: Window) -> tuple[str, str | None]:
    causes = diagnose(Evidence(counts=base.counts), Evidence(counts=head.counts)).causes
    return (causes[0].kind, causes[0].function) if causes else ("no cause", None)


def amount_of(fault: Fault, healthy: Window) -> int:
    processes = [each for each in healthy.counts.processes if each.role == fault.role]
    is_native = fault.module == "switched"
    name = "writev" if is_native else fault.function
    file = "" if is_native else f"{fault.module.replace('.', '/')}.py"
    rows = [row for each in processes for row in (*each.python, *each.native)]
    # Several classes of a file may have a method of this name.
    by_line = totals((r.line, r.calls) for r in rows if r.name == name and r.file.endswith(file))
    calls = max(by_line.values(), default=0)
    added = FAULT_SHARE * sum(each.instructions for each in processes)
    return max(1, round(added / max(1, calls) / UNIT_INSTRUCTIONS[fault.work]))


def report_no_change(server: str, healthy: list[list[Window]]) -> bool:
    for metric in healthy[0][0].trial.metrics:
        values = [[w.trial.metrics[metric] for w in same] for same in zip(*healthy, strict=True)]
        if metric.endswith(INSTRUCTIONS):
            spread_pct = fmean(100 * stdev(each) / fmean(each) for each in values)
            print(f"{server}: {metric} {fmean(values[-1]):,.0f}, spread {spread_pct:.2f}%")
    verdicts = []
    for pair in combinations(range(len(healthy)), 2):
        order = [*pair, *(other for other in range(len(healthy)) if other not in pair)]
        for same in zip(*healthy, strict=True):
            sides = [same[launch] for launch in order]
            verdicts.append(judged(list(zip(sides[::2], sides[1::2], strict=False))))
    tally = Counter((verdict.outcome, verdict.rounds) for verdict in verdicts)
    unchanged = sum(verdict.outcome == "unchanged" for verdict in verdicts)
    print(
        f"{server}, no change: unchanged in {unchanged} of {len(verdicts)} pairs of windows from "
        f"{len(healthy)} launches (target: all), {tally['unchanged', 1]} in one round "
        f"(target: 90%); outcomes and rounds: {dict(tally)}"
    )
    return unchanged == len(verdicts) and tally["unchanged", 1] >= 0.9 * len(verdicts)


def report_faults(server: str, healthy: list[list[Window]], faulty: list[list[Window]]) -> bool:
    found = 0
    for index, fault in enumerate(FAULTS[server]):
        rounds = [(base[index], head[index]) for base, head in zip(healthy, faulty, strict=False)]
        verdict, (_, function) = judged(rounds), first_cause(*rounds[0])
        found += verdict.outcome == "regressed" and function == fault.function
        size_pct = verdict.metrics[instructions_of(fault.role)].change_pct
        print(
            f"| {fault.method} | {fault.work} | {fault.role} {size_pct:+.1f}% | {verdict.outcome} "
            f"in {verdict.rounds} | {function} |"
        )
    print(f"{server}: caught and named {found} of {len(FAULTS[server])} faults (target: 90%)")
    return found >= 0.9 * len(FAULTS[server])


def measure(root: Path, server: str, launches: int) -> bool:
    with ThreadPoolExecutor(6) as threads:

        def start(name: str, *arguments: object) -> "Future[list[Window]]":
            return threads.submit(launched, root / f"{server}-{name}", server, *arguments)

        started = [start(f"healthy-{number}") for number in range(launches)]
        faulty = [start(f"faulty-{number}", started[0]) for number in range(2)]
        if server == "vllm":
            synchronous = start("synchronous", None, "--no-async-scheduling")
    healthy = [each.result() for each in started]
    passed = report_no_change(server, healthy)
    passed &= report_faults(server, healthy, [each.result() for each in faulty])
    if server != "vllm":
        return passed
    sides = healthy[0][0], synchronous.result()[0]
    verdict = judged([sides])
    print(
        f"lost asynchronous scheduling: {verdict.outcome} in one round (target: regressed), gap "
        f"{verdict.metrics[GAP_INSTRUCTIONS].change_pct:+.0f}% of a step, {first_cause(*sides)}"
    )
    return passed and verdict.outcome == "regressed"


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("servers", nargs="*", default=list(FAULTS))
    parser.add_argument("--launches", type=int, default=4, help="healthy ones, 2 or more")
    parser.add_argument("--busy", type=int, default=4, help="busy loops to run meanwhile")
    options = parser.parse_intermixed_args()
    with ExitStack() as loops:
        for _ in range(options.busy):
            loops.enter_context(ProcessTree([sys.executable, "-c", "while True: pass"]))
        results = [measure(options.folder.resolve(), s, options.launches) for s in options.servers]
    return all(results)


if __name__ == "__main__":
    sys.exit(not main())
