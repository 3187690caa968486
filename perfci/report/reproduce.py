"""The command that repeats a run on any machine, given the project's suite."""

import shlex

from perfci.wire.results import Plan


def command_for(plan: Plan, suite: str = "perfci.toml") -> str:
    if plan.base is not None:
        words = ["compare", suite, "--base", plan.base, "--head", plan.head]
    elif plan.scenario.reference is not None:
        words = ["versus", suite, *(["--commit", plan.head] if plan.head else [])]
    else:
        # A lone subject has no other side; calibration is what measures it with no service.
        words = ["calibrate", suite, "--commit", plan.head]
    profile = ["--profile"] if plan.kind == "profile" else []
    return shlex.join(["perfci", *words, f"--scenario={plan.scenario.name}", *profile])
