"""Suites and plans for the toy server."""

import json
from pathlib import Path

from perfci.suite.reader import parse_suite
from perfci.wire.results import Plan

TOY_SUITE = """
[project]
name = "toy"
repo = "repo"

[targets.mine]
kind = "command"
command = "{python} server.py {port}"
ready = "/health"

[targets.plain]
kind = "command"
command = "{python} server.py {port} plain.json"

[scenarios.chat]
subject = "mine"
reference = "plain"
gpus_per_instance = 0
rounds = 2
max_rounds = 15
min_effect_pct = 25
watch = ["tpot_p50_ms"]

[scenarios.chat.workload]
concurrency = 4
requests = 4
warmup_requests = 0
prompt_tokens = 8
output_tokens = 12
"""
# It has no project. It judges no timing, so a busy host cannot void its round.
ONE_UNTIMED_ROUND = (
    TOY_SUITE[TOY_SUITE.index("[targets") :]
    .replace("max_rounds = 15", "max_rounds = 1")
    .replace("tpot_p50_ms", "error_rate_pct")
)


def speeds(plain=None, **mine):
    """The files that set how the subject and the reference behave."""
    return {"speed.json": json.dumps(mine), "plain.json": json.dumps(plain or {})}


def plan_for(repository, head, text=TOY_SUITE, kind="track", **fields):
    suite = parse_suite(text, "perfci.toml", Path(repository.path).parent)
    (scenario,) = suite.scenarios.values()
    targets = suite.targets_of(scenario)
    repo = str(repository.path)
    return Plan(kind=kind, repo=repo, scenario=scenario, targets=targets, head=head, **fields)
