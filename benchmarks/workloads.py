"""Hold the standard workloads to their targets.

Usage: python -m benchmarks.workloads faults [--workload NAME]...
       python -m benchmarks.workloads no-change [--folder FOLDER] [--launches 16] [--runs 200]
       python -m benchmarks.workloads simulated-no-change [--runs 200]
       python -m benchmarks.workloads capacity

`faults` plants one fault for each workload in a copy of real vLLM, each of which only that
workload's requests set off, and counts that copy against the original. `plain` gets none, and must
stay unchanged. It takes about 15 minutes of CPU and 4 GB.

`no-change` serves all standard workloads from real vLLM, in launches that it keeps in FOLDER and
that take 4 minutes of CPU each. Each run then deals these launches to base and head in a new order,
and judges them as a comparison does. So the runs share their launches, and are not independent.

Run tests/engines/setup.sh before these two, and run them in a network namespace.

`simulated-no-change` judges made-up timed trials, with typical noise. `capacity` searches a
server that has a known number of slots, and takes a minute for each.
"""

import argparse
import ast
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tomli_w

from perfci.analysis.verdicts import verdict_of, wants_another_round
from perfci.suite.standard import standard_tables
from perfci.suite.starters import PARSER_FLAGS, SIMULATED_MODEL, STEP_MODEL
from perfci.system.processes import ProcessTree, free_port
from perfci.wire.results import Plan, RunResult, Trial, Verdict, whole_rounds
from tests.support.engines import ENGINES
from tests.support.simulated_trials import Noise, plan_of, run_trials

CHAT_SERVER = Path(__file__).resolve().parents[1] / "tests" / "support" / "chat_server.py"
LONGEST_RUN_S = 3600
VLLM = {"kind": "vllm", "interpreter": str(ENGINES / "current")}


class Fault(NamedTuple):
    file: str
    function: str
    condition: str
    # Turns of an empty loop at each call, which add enough for one round to settle.
    turns: int


_SCHEDULER, _DETOKENIZER = "v1/core/sched/scheduler.py", "v1/engine/detokenizer.py"
FAULTS = {
    "soak": Fault(_SCHEDULER, "_free_request", "request.max_tokens == 4", 15_000),
    "cancelled": Fault("v1/engine/output_processor.py", "abort_requests", "True", 60_000),
    "long-prompts": Fault(
        "v1/core/kv_cache_manager.py",
        "allocate_slots",
        "request.num_prompt_tokens > 20_000",
        15_000,
    ),
    "long-answers": Fault(
        "v1/request.py", "append_output_token_ids", "self.num_output_tokens > 200", 2_400
    ),
    "mixed-lengths": Fault(
        _SCHEDULER,
        "update_from_output",
        "len({r.max_tokens for r in self.running[:8]}) > 2",
        24_000,
    ),
    "conversations": Fault(
        "entrypoints/openai/chat_completion/serving.py",
        "create_chat_completion",
        "2 < len(request.messages) < 10",
        240_000,
    ),
    "schema": Fault("v1/structured_output/backend_xgrammar.py", "accept_tokens", "True", 15_000),
    "tools": Fault(
        "tool_parsers/hermes_tool_parser.py",
        "extract_tool_calls_streaming",
        "request.tools",
        24_000,
    ),
    "logprobs": Fault("v1/engine/logprobs.py", "_update_sample_logprobs", "True", 12_000),
    "samples": Fault("v1/engine/parallel_sampling.py", "get_outputs", "True", 6_000),
    "stop-strings": Fault(_DETOKENIZER, "check_stop_strings", "stop", 12_000),
    "penalties": Fault(
        "v1/engine/input_processor.py", "_validate_params", "params.presence_penalty", 900_000
    ),
    "non-english": Fault(_DETOKENIZER, "update", "not self.output_text.isascii()", 12_000),
    "responses": Fault(
        "entrypoints/openai/responses/serving.py", "create_responses", "True", 1_200_000
    ),
    "anthropic": Fault("entrypoints/anthropic/serving.py", "create_messages", "True", 1_200_000),
    "many-streams": Fault(_SCHEDULER, "schedule", "len(self.running) > 100", 120_000),
}


def plant(package: Path, fault: Fault) -> None:
    """Put the loop first in the file's last function of that name."""
    path = package / fault.file
    lines = path.read_text().splitlines(keepends=True)
    functions = (ast.FunctionDef, ast.AsyncFunctionDef)
    nodes = ast.walk(ast.parse("".join(lines)))
    named = [node for node in nodes if isinstance(node, functions) and node.name == fault.function]
    first = max(named, key=lambda node: node.lineno).body[0]
    loop = f"for _ in range({fault.turns} if {fault.condition} else 0): pass\n"
    lines.insert(first.lineno - 1, " " * first.col_offset + loop)
    # The file is a hard link to the original's.
    path.unlink()
    path.write_text("".join(lines))


def write_suite(folder: Path, targets: dict[str, Any], **keys: object) -> Path:
    scenario = {
        **{"subject": "head", "device": "simulated", "model": SIMULATED_MODEL},
        **{"step_model": STEP_MODEL, "engine_args": PARSER_FLAGS["vllm"]},
        **{"watch": ["instructions_per_token", "gap_instructions"], **keys},
    }
    suite = folder / "perfci.toml"
    suite.write_text(tomli_w.dumps({"targets": targets, "scenarios": {"chat": scenario}}))
    return suite


def counted_versus(folder: Path, workloads: list[str], faults: list[Fault]) -> dict[str, Any]:
    """Both sides run from a copy, so that their paths are alike."""
    (original,) = (ENGINES / "current").glob("lib/*/site-packages/vllm")
    targets = {}
    for side, planted in (("base", []), ("head", faults)):
        shutil.copytree(original, folder / side / "vllm", copy_function=os.link)
        for fault in planted:
            plant(folder / side / "vllm", fault)
        targets[side] = VLLM | {"env": {"PYTHONPATH": str(folder / side)}}
    suite = write_suite(folder, targets, reference="base", max_rounds=1, workloads=workloads)
    began = time.monotonic()
    answer = perfci("versus", str(suite), "--gpus", "none")
    print(f"{answer['outcome']} in {time.monotonic() - began:.0f} s")
    return {each["name"].removeprefix("chat-"): each for each in answer["scenarios"]}


def perfci(*args: str) -> Any:
    argv = [str(Path(sys.executable).with_name("perfci")), *args, "--json"]
    return json.loads(subprocess.run(argv, stdout=subprocess.PIPE, timeout=LONGEST_RUN_S).stdout)


def faults(workloads: list[str]) -> None:
    planted = {name: FAULTS[name] for name in workloads or FAULTS if name in FAULTS}
    with tempfile.TemporaryDirectory(dir=ENGINES) as folder:
        found = counted_versus(Path(folder), ["plain", *planted], list(planted.values()))
    caught = 0
    for name, fault in planted.items():
        first = next(iter(found[name]["causes"]), {}).get("function") or "nothing"
        caught += found[name]["outcome"] == "regressed" and first.endswith(fault.function)
        print(f"{name:14} {found[name]['outcome']:13} planted {fault.function}, named {first}")
    print(f"{caught} of {len(planted)} caught and named; plain is {found['plain']['outcome']}")


def no_change(folder: Path, launches: int, runs: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    os.environ["PERFCI_HOME"] = str(folder)
    suite = write_suite(folder, {"head": VLLM}, max_rounds=8, workloads="standard")
    while len(kept := kept_launches(folder)) < launches:
        perfci("run", str(suite), "--gpus", "none")
        assert len(kept_launches(folder)) > len(kept), "the launch failed"
    outcomes, alarms, rng = Counter(), 0, random.Random(0)
    for _ in range(runs):
        rng.shuffle(kept)
        verdicts = {name: judged([each[name] for each in kept]) for name in kept[0]}
        alarms += any(verdict.outcome == "regressed" for verdict in verdicts.values())
        outcomes.update((name, each.outcome, each.rounds) for name, each in verdicts.items())
    for (name, outcome, rounds), count in sorted(outcomes.items()):
        print(f"{name:14} {outcome:13} after {rounds} rounds in {count} runs")
    print(f"{alarms} false alarms in {runs} runs, dealt from {len(kept)} launches")


def kept_launches(folder: Path) -> list[dict[str, tuple[Plan, Trial]]]:
    """Return each launch's plan and trial for every workload that it served."""
    launches = defaultdict(dict)
    for path in sorted(folder.glob("results/*/*/result.json")):
        plan = Plan.model_validate_json(path.with_name("plan.json").read_text())
        for by_arm in whole_rounds(RunResult.model_validate_json(path.read_text()).trials):
            launches[path.parents[1]][path.parent.name] = plan, by_arm["head"]
    return list(launches.values())


def judged(launches: list[tuple[Plan, Trial]]) -> Verdict:
    """Take the launches as base and head in turn, for as long as a comparison would go on."""
    plan = launches[0][0].model_copy(update={"kind": "compare", "base": "base"})
    arms, trials = ("base", "head"), []
    for index, (_, trial) in enumerate(launches):
        update = {"round": index // 2, "arm": arms[index % 2], "arms": arms}
        trials.append(trial.model_copy(update=update))
        if index % 2 and not wants_another_round(plan, trials):
            break
    return verdict_of(plan, trials)


def simulated_no_change(runs: int) -> None:
    count, rng = len(standard_tables()), np.random.default_rng(0)
    plan = plan_of(workloads_in_launch=count, min_effect_pct=None, max_rounds=12)
    alarms = sum(
        any(
            verdict_of(plan, run_trials(plan, {"base": 1, "head": 1}, rng, Noise())).outcome
            == "regressed"
            for _ in range(count)
        )
        for _ in range(runs)
    )
    print(f"{alarms} false alarms in {runs} runs of {count} workloads")


def capacity() -> None:
    tokens, tpot_ms = 10, 20
    for slots in (4, 16):
        with tempfile.TemporaryDirectory() as folder:
            settings, port = Path(folder, "speed.json"), free_port()
            settings.write_text(json.dumps({"max_streams": slots, "tpot_ms": tpot_ms}))
            with ProcessTree([sys.executable, str(CHAT_SERVER), str(port), str(settings)]):
                time.sleep(2)
                found = perfci(
                    *("load", f"http://127.0.0.1:{port}/v1/chat/completions", "--model", "m"),
                    *("--output-tokens", str(tokens), "--rate", "max", "--burstiness", "1000"),
                    *("--goodput-ttft-ms", "200"),
                )
        # The server's own timers run a little late, so its time for a request is measured.
        known = slots * 1000 / (tokens * found["metrics"]["tpot_mean_ms"])
        off_pct = 100 * (found["metrics"]["capacity_per_s"] / known - 1)
        print(
            f"{slots} slots hold {known:.1f} requests/s; off by {off_pct:+.1f}%. {found['notes']}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("what", choices=["faults", "no-change", "simulated-no-change", "capacity"])
    parser.add_argument("--workload", action="append", default=[])
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--launches", type=int, default=16)
    parser.add_argument("--folder", type=Path, default="build/no-change")
    options = parser.parse_args()
    if options.what == "faults":
        faults(options.workload)
    elif options.what == "no-change":
        no_change(options.folder.resolve(), options.launches, options.runs)
    elif options.what == "capacity":
        capacity()
    else:
        simulated_no_change(options.runs)
