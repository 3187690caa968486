"""Plant faults in real servers, profile them, and count how often the guilty one ranks first.

Usage: python -m benchmarks.diagnosis FOLDER [--vllm]

Profiles are kept in FOLDER and reused. --vllm adds vLLM 0.6.3.post1 over a simulated device: run
tests/engines/setup.sh first, and this in a network namespace, as `make test-engines` does.
The diagnosis is never shown the diff.
"""

import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

import httpx

from perfci.diagnose.diagnosis import diagnose
from perfci.diagnose.evidence import Evidence
from perfci.system.processes import ProcessTree, free_port
from perfci.wire.results import Command
from tests.support.engines import ENGINES, MODEL
from workers.probes.profiler import StackSampler
from workers.workspace.env_vars import NO_USAGE_REPORTS

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
SYNCHRONOUS = "synchronous-output-processing"
# Launches with no fault. Every pair of them is compared, both ways round.
HEALTHY = {"light": 7, "vllm": 3}


class Fault(NamedTuple):
    server: str
    name: str
    guilty: str
    flags: str = ""
    makes_output_synchronous: bool = False


FAULTS = (
    Fault("vllm", "flag", "_process_model_outputs", "--disable-async-output-proc", True),
    Fault("vllm", "lost-callback", "_process_model_outputs", "", True),
    Fault("vllm", "quadratic-scheduler", "weigh_pairs"),
    Fault("vllm", "blocking-call", "consult_registry"),
    Fault("vllm", "pickling", "mirror_to_peer"),
    Fault("vllm", "repeated-statistics", "_get_stats"),
    Fault("vllm", "busy-thread", "compact_ledger"),
    Fault("vllm", "eager", "enforce_eager", "--enforce-eager"),
    Fault("vllm", "small-cache", "num_gpu_blocks_override", "--num-gpu-blocks-override 96"),
    Fault("light", "sleep", "renew_lease"),
    Fault("light", "lock", "look_up_catalogue"),
    Fault("light", "event", "await_quorum"),
    Fault("light", "old-function", "rank_tenants"),
    Fault("light", "no-overlap", "settle", "", True),
    Fault("light", "inlined-thread", "file_receipt"),
    Fault("light", "loop-sleep", "check_quota"),
    Fault("light", "loop-cpu", "sign_chunk"),
)


def command_of(server: str, fault: str, flags: str, port: int) -> Command:
    if server == "light":
        script = f"{FIXTURES}/planted_faults/faulty_server.py"
        return Command(argv=(sys.executable, script, str(port), fault))
    argv = (
        *(f"{ENGINES}/stock/bin/python", f"{FIXTURES}/planted_faults/faulty_vllm.py"),
        *("none" if flags else fault, "--model", str(MODEL)),
        *f"--host 127.0.0.1 --port {port} --device cuda --max-model-len 512".split(),
        *f"--swap-space 0 --disable-log-requests {flags}".split(),
    )
    env = {"PYTHONPATH": str(FIXTURES / "simulated_device"), "VLLM_HOST_IP": "127.0.0.1"}
    return Command(argv=argv, env=env | NO_USAGE_REPORTS)


def load(server: str, url: str, requests: int) -> int:
    protocol, concurrency = ("generate", 16) if server == "vllm" else ("openai-completions", 8)
    flags = f"--protocol {protocol} --concurrency {concurrency} --requests {requests} --json"
    sizes = "--prompt-tokens 64 --output-tokens 64 --warmup-requests 0"
    argv = [Path(sys.executable).with_name("perfci"), "load", url, *flags.split(), *sizes.split()]
    return int(json.loads(subprocess.check_output(list(map(str, argv))))["output_tokens"])


def wait_until_ready(tree: ProcessTree, url: str, log: Path) -> None:
    while tree.poll() is None:
        try:
            httpx.get(f"{url}/health", trust_env=False)
            return
        except httpx.TransportError:
            time.sleep(0.2)
    sys.exit(f"the server did not start: see {log}")


def profiled(folder: Path, server: str, fault: str, flags: str = "") -> Evidence:
    port, log, tokens = free_port(), folder / "server.log", folder / "tokens"
    command, url = command_of(server, fault, flags, port), f"http://127.0.0.1:{port}"
    if not tokens.exists():
        print(f"profiling {folder.name}", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        log.unlink(missing_ok=True)
        with ProcessTree(command.argv, env=os.environ | command.env, log_path=log) as tree:
            wait_until_ready(tree, url, log)
            load(server, url, 4)
            with StackSampler([tree.pid], folder) as sampler:
                generated = load(server, url, 96 if server == "vllm" else 64)
        if sampler.notes:
            sys.exit(sampler.notes[0])
        tokens.write_text(str(generated))
    return Evidence(
        stacks=sorted(folder.glob("*.folded.gz")),
        output_tokens=int(tokens.read_text()),
        log=log.read_text(),
        commands=[command],
    )


def blame(base: Evidence, head: Evidence) -> tuple[str, str, bool]:
    causes = diagnose(base, head).causes
    named = (causes[0].function or causes[0].setting or "", causes[0].kind) if causes else ("", "")
    return *named, any(cause.kind == SYNCHRONOUS for cause in causes)


def main(folder: Path, servers: list[str]) -> bool:
    healthy = {
        server: [profiled(folder / f"{server}-{n}", server, "none") for n in range(HEALTHY[server])]
        for server in servers
    }
    faults = [fault for fault in FAULTS if fault.server in servers]
    found = wrongly_synchronous = 0
    print("| server | fault | guilty | ranks first | as | against every healthy launch |")
    for fault in faults:
        head = profiled(folder / f"{fault.server}-{fault.name}", *fault[:2], fault.flags)
        blamed = [blame(base, head) for base in healthy[fault.server]]
        right = [name == fault.guilty for name, _, _ in blamed]
        found += right[0]
        wrongly_synchronous += any(b[2] for b in blamed) and not fault.makes_output_synchronous
        cells = (*fault[:3], *blamed[0][:2], f"{sum(right)} of {len(right)}")
        print(f"| {' | '.join(cells)} |")
    print(f"guilty one first: {found} of {len(faults)} (target: 90%)")
    print(f"{SYNCHRONOUS} named for another fault: {wrongly_synchronous} (target: 0)")

    pairs = [pair for launches in healthy.values() for pair in permutations(launches, 2)]
    bare = [[replace(side, output_tokens=None) for side in pair] for pair in pairs]
    alarms = [sum(bool(diagnose(*pair).causes) for pair in each) for each in (pairs, bare)]
    print(f"causes named between healthy launches: {alarms[0]} of {len(pairs)} (target: 0)")
    print(f"the same, without token counts: {alarms[1]} of {len(pairs)}")
    return found >= 0.9 * len(faults) and not (wrongly_synchronous or any(alarms))


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    met = main(Path(sys.argv[1]), ["light", "vllm"] if "--vllm" in sys.argv else ["light"])
    sys.exit(not met)
