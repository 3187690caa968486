"""The planted faults, and the servers that they are planted in."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import NamedTuple

from uv import find_uv_bin

from tests.support.engines import ENGINES, MODEL

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures" / "planted_faults"
# Launches with no fault. Every pair of them is compared, both ways round.
HEALTHY = {
    "python": 3,
    "engine": 5,
    "rust": 2,
    "go": 2,
    "llama.cpp": 2,
    "vllm-0.6.3": 1,
    "vllm-0.35": 2,
}


class Fault(NamedTuple):
    server: str
    name: str
    # The function or setting that must rank first; where there is none, the kind.
    guilty: str
    # Given to the healthy server in place of the fault's name.
    flags: str = ""


# The stack rules were developed against these.
STACK_FAULTS = (
    Fault("vllm-0.6.3", "flag", "_process_model_outputs", "--disable-async-output-proc"),
    Fault("vllm-0.6.3", "lost-callback", "_process_model_outputs"),
    Fault("vllm-0.6.3", "quadratic-scheduler", "weigh_pairs"),
    Fault("vllm-0.6.3", "blocking-call", "consult_registry"),
    Fault("vllm-0.6.3", "pickling", "mirror_to_peer"),
    Fault("vllm-0.6.3", "repeated-statistics", "_get_stats"),
    Fault("vllm-0.6.3", "busy-thread", "compact_ledger"),
    Fault("vllm-0.6.3", "eager", "enforce_eager", "--enforce-eager"),
    Fault("vllm-0.6.3", "small-cache", "num_gpu_blocks_override", "--num-gpu-blocks-override 96"),
    Fault("python", "sleep", "renew_lease"),
    Fault("python", "lock", "look_up_catalogue"),
    Fault("python", "event", "await_quorum"),
    Fault("python", "old-function", "rank_tenants"),
    Fault("python", "no-overlap", "settle"),
    Fault("python", "inlined-thread", "file_receipt"),
    Fault("python", "loop-sleep", "check_quota"),
    Fault("python", "loop-cpu", "sign_chunk"),
)
# The other rules were developed against these.
OTHER_FAULTS = (
    Fault("vllm-0.35", "no-async", "async_scheduling", "--no-async-scheduling"),
    Fault(
        "vllm-0.35",
        "scheduler",
        "scheduler_cls",
        "--scheduler-cls faulty_current_vllm.PlainScheduler",
    ),
    Fault("vllm-0.35", "small-cache", "num_gpu_blocks_override", "--num-gpu-blocks-override 72"),
    Fault("vllm-0.35", "collection", "release_caches"),
    Fault("vllm-0.35", "leak", "memory-growth"),
    Fault(
        "vllm-0.35",
        "held-token",
        "outside-engine",
        "--middleware faulty_current_vllm.HoldFirstToken",
    ),
    Fault("vllm-0.6.3", "scheduler-sleep", "await_peer"),
    Fault("vllm-0.6.3", "inline-sleep", "schedule"),
    Fault("llama.cpp", "one-slot", "-np", "-np 1"),
    Fault("rust", "prefix-tree", "match_prefix_tree"),
    Fault("go", "regexp", "redactSecrets"),
    Fault("engine", "library", "verify_collisions"),
    Fault("engine", "release", "dependency-change"),
    Fault("engine", "backend", "attention_backend"),
    Fault("engine", "acceptance", "speculative-acceptance"),
    Fault("engine", "start-up", "verify_weights"),
)
# Written after the rules were frozen.
HELD_OUT_FAULTS = (
    Fault("vllm-0.35", "few-sequences", "max_num_seqs", "--max-num-seqs 6"),
    Fault("vllm-0.35", "block-audit", "audit_blocks"),
    Fault("vllm-0.35", "slow-admission", "check_tenant"),
    Fault("vllm-0.6.3", "few-sequences", "max_num_seqs", "--max-num-seqs 5"),
    Fault("engine", "three-streams", "concurrency-cap"),
    Fault("engine", "cycles", "gc-pauses"),
    Fault("engine", "kept-requests", "memory-growth"),
)

_BUILDS = {
    "hashing.so": ["cc", "-O1", "-shared", "-fPIC", FIXTURES / "hashing.c", "-o"],
    "router-rust": ["rustc", "-O", "--edition=2021", FIXTURES / "router.rs", "-o"],
    "tiny.gguf": [find_uv_bin(), "run", "--no-project", "--with=gguf", FIXTURES / "tiny_gguf.py"],
}
_PADDING = "def pad(batch):\n    return sum(number * number for number in range({rounds}))\n"


def suite_of(fault: Fault, builds: Path) -> str:
    """A suite whose one scenario serves with this fault, or with none."""
    word = "none" if fault.flags else fault.name
    targets: dict[str, dict[str, object]] = {}
    scenario: dict[str, object] = {"subject": "server", "gpus_per_instance": 0}
    workload = {"concurrency": 16, "requests": 96, "prompt_tokens": 64, "output_tokens": 64}
    if fault.server.startswith("vllm"):
        targets["server"] = _vllm(fault.server, word)
        scenario = {"subject": "server", "device": "simulated", "model": str(MODEL)}
    elif fault.server == "python":
        targets["server"] = _command(
            f"{sys.executable} {FIXTURES}/faulty_server.py {{port}} {word}"
        )
        workload |= {"concurrency": 8, "requests": 64}
    elif fault.server == "llama.cpp":
        model = _built("tiny.gguf", builds)
        targets["server"] = _command(f"llama-server -m {model} --port {{port}} -t 1 -np 4")
        workload |= {"concurrency": 4, "requests": 16, "prompt_tokens": 4}
    else:
        scenario = {"subject": "server", "device": "simulated", "step_ms": 10}
        workload |= {"concurrency": 8, "requests": 64}
        if fault.server == "engine":
            targets["server"] = _light_engine(word, builds)
            scenario["watch"] = ["tpot_p50_ms", "startup_s"]
        else:
            router = _built(f"router-{fault.server}", builds)
            targets["engine"] = _light_engine("none", builds)
            targets["server"] = _command(f"{router} {{port}} {{upstreams}} {word}", fronts="engine")
    targets["server"]["args"] = fault.flags
    tables = {f"targets.{name}": target for name, target in targets.items()}
    tables |= {"scenarios.planted": scenario, "scenarios.planted.workload": workload}
    return "".join(
        f"[{title}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())
        for title, table in tables.items()
    )


def _command(line: str, **keys: object) -> dict[str, object]:
    return {"kind": "command", "command": line, "ready_timeout_s": 600, **keys}


def _vllm(server: str, word: str) -> dict[str, object]:
    flags = "--host {host} --port {port} --max-model-len 512"
    if server == "vllm-0.35":
        line = f"{{python}} {FIXTURES}/faulty_current_vllm.py {word} {{model}} {flags}"
        return _command(line, interpreter=f"{ENGINES}/current")
    flags += " --device cuda --swap-space 0 --disable-log-requests"
    line = f"{{python}} {FIXTURES}/faulty_vllm.py {word} --model {{model}} {flags}"
    return _command(line, interpreter=f"{ENGINES}/stock", protocol="generate")


def _light_engine(word: str, builds: Path) -> dict[str, object]:
    wheel = _padding_wheel(*(("1.1", 40_000) if word == "release" else ("1.0", 1000)), builds)
    return _command(
        f"{{python}} {FIXTURES}/faulty_engine.py {{port}} {word}",
        install=[str(wheel)],
        **{"env.HASHING_LIBRARY": str(_built("hashing.so", builds))},
    )


def _built(name: str, builds: Path) -> Path:
    path = builds / name
    if not path.exists():
        go = ["go", "build", "-o", path, FIXTURES / "router.go"]
        subprocess.run(
            go if name == "router-go" else [*_BUILDS[name], path], check=True, timeout=600
        )
    return path


def _padding_wheel(version: str, rounds: int, builds: Path) -> Path:
    """A release of the light engine's one dependency."""
    path, info = builds / f"tokenpad-{version}-py3-none-any.whl", f"tokenpad-{version}.dist-info"
    if not path.exists():
        with zipfile.ZipFile(path, "w") as wheel:
            wheel.writestr("tokenpad.py", _PADDING.format(rounds=rounds))
            metadata = f"Metadata-Version: 2.1\nName: tokenpad\nVersion: {version}\n"
            wheel.writestr(f"{info}/METADATA", metadata)
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{info}/RECORD", "")
    return path
