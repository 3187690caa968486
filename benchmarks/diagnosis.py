"""Plant faults in real servers, profile them, and count how often the guilty one ranks first.

Usage: python -m benchmarks.diagnosis FOLDER [SERVER | SERVER/FAULT]...

Each launch is a profile run's own. What it leaves is kept in FOLDER and reused, so that changed
rules are scored again in seconds. The diagnosis is never shown a diff.

With no SERVER, all run. "python" needs nothing; "engine" needs cc and perf; "rust", "go" and
"llama.cpp" also need rustc, go or llama-server. For "vllm-0.6.3" and "vllm-0.35", run
tests/engines/setup.sh first, and this in a network namespace, as `make test-engines` does.
"""

import pickle
import shutil
import sys
import threading
from itertools import permutations
from pathlib import Path

from benchmarks.diagnosis_faults import (
    HEALTHY,
    HELD_OUT_FAULTS,
    OTHER_FAULTS,
    STACK_FAULTS,
    Fault,
    suite_of,
)
from perfci.diagnose.diagnosis import diagnose
from perfci.diagnose.evidence import Evidence
from workers.runner.profiles import profile_trial
from workers.runner.progress import Clock
from workers.runner.rounds import open_bench
from workers.standalone.runner import Standalone

GROUPS = {"stack faults": STACK_FAULTS, "other faults": OTHER_FAULTS, "held out": HELD_OUT_FAULTS}


def profiled(root: Path, fault: Fault, launch: str = "") -> Evidence:
    folder = root / f"{fault.server}-{fault.name}{launch}"
    kept = folder / "evidence.pickle"
    if not kept.exists():
        print(f"profiling {folder.name}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        (folder / "perfci.toml").write_text(suite_of(fault, root))
        host = Standalone(folder / "perfci.toml", (), "none")
        plan = host.plan("profile", host.scenarios[0], head="")
        with open_bench(
            plan, host.placement, threading.Event(), None, Clock(lambda _: None)
        ) as bench:
            evidence = profile_trial(bench, bench.prepared.arms[0], folder).evidence
        kept.write_bytes(pickle.dumps(evidence))
    return pickle.loads(kept.read_bytes())


def ranks_first(fault: Fault, base: Evidence, head: Evidence) -> tuple[bool, str]:
    """Whether the guilty one does, and what does, in words."""
    causes = diagnose(base, head).causes
    if not causes:
        return False, "nothing"
    first = causes[0]
    # A native function's name also holds its module.
    function = (first.function or "").replace("::", ".").rpartition(".")[2]
    is_right = fault.guilty in (function, first.setting, first.kind)
    # To list a setting that differs is not to know its part.
    is_right = is_right and first.kind != "setting-change"
    return is_right, " ".join(filter(None, (first.kind, first.function, first.setting)))


def main(root: Path, wanted: list[str]) -> bool:
    servers = dict.fromkeys(each.partition("/")[0] for each in wanted)
    healthy = {
        server: [profiled(root, Fault(server, "none", ""), f"-{n}") for n in range(HEALTHY[server])]
        for server in servers
    }
    results = []
    for group, faults in GROUPS.items():
        found = []
        for fault in faults:
            if fault.server in wanted or f"{fault.server}/{fault.name}" in wanted:
                head = profiled(root, fault)
                ranked = [ranks_first(fault, base, head) for base in healthy[fault.server]]
                found.append(ranked[0][0])
                tally = f"{sum(is_right for is_right, _ in ranked)} of {len(ranked)}"
                print(f"| {' | '.join((*fault[:3], ranked[0][1], tally))} |", flush=True)
        print(f"{group}: the guilty one first in {sum(found)} of {len(found)} (target: 90%)")
        results += found

    alarms = pairs = 0
    for server, launches in healthy.items():
        for base, head in permutations(launches, 2):
            pairs += 1
            if causes := diagnose(base, head).causes:
                alarms += 1
                print(f"false alarm in {server}: {causes[0].summary}")
    print(f"causes named between healthy launches: {alarms} of {pairs} (target: 0)")
    return sum(results) >= 0.9 * len(results) and not alarms


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    sys.exit(not main(Path(sys.argv[1]).resolve(), sys.argv[2:] or list(HEALTHY)))
