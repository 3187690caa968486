"""Profile runs: one trial of each side under the profilers, then the diagnosis."""

import time
from dataclasses import dataclass
from pathlib import Path

from perfci.diagnose.diagnosis import diagnose
from perfci.diagnose.evidence import Evidence
from perfci.errors import BadInput
from perfci.system.git import Mirror
from perfci.wire.diagnosis import Diagnosis
from perfci.wire.results import ArmName, Plan, Trial
from workers.placement.site import Profiled
from workers.runner.trials import LOG_NAME, Bench
from workers.servers.arms import Arm
from workers.servers.kinds import KINDS

# At 100 samples a second, a function with a few percent of a thread's time then stands out.
MIN_SAMPLING_S = 8


@dataclass(frozen=True)
class Profile:
    trial: Trial
    evidence: Evidence


def profile_trial(bench: Bench, arm: Arm, folder: Path) -> Profile:
    # A sandboxed server could leave anything in the folder that a trace is read from.
    trusted = bench.prepared.plan.trusted
    traced = trusted and KINDS[arm.target.kind].traces and arm.protocol != "generate"
    with bench.launched(arm, folder, traced=traced) as launched:
        running = launched.running
        for site in running.sites:
            site.start_stacks()
        enough_at = time.monotonic() + MIN_SAMPLING_S
        passes = [bench.measure(launched)]
        while time.monotonic() < enough_at:
            passes.append(bench.measure(launched, repeat=len(passes)))
        sampled = [site.stop_stacks() for site in running.sites]
        trace = Profiled([], [])
        if running.setting.trace_folder:
            running.sites[0].start_trace(running.urls[0], running.setting.trace_folder)
            bench.measure(launched, repeat=len(passes))
            trace = running.sites[0].stop_trace()
    trial = bench.record(launched, passes[0], 0, folder).model_copy(update={"void": None})
    stacks = [data for each in sampled for data in each.files]
    evidence = Evidence(
        stacks=[_saved(data, folder / f"stacks-{n}.folded.gz") for n, data in enumerate(stacks)],
        torch_trace=_saved(trace.files[0], folder / "torch-trace.json.gz") if trace.files else None,
        output_tokens=sum(each.load.output_tokens for each in passes),
        log=(folder / LOG_NAME).read_text(errors="replace"),
        commands=trial.commands,
        packages=trial.packages,
        requests_per_instance=passes[0].load.requests_per_instance,
        notes=[note for each in (*sampled, trace) for note in each.notes],
    )
    return Profile(trial, evidence)


def diagnosis_of(plan: Plan, profiles: dict[ArmName, Profile]) -> Diagnosis:
    head = profiles["head"].evidence
    if plan.base is None:
        reference = profiles["head-reference"].evidence
        return diagnose(reference, head, sides=("reference", "subject"))
    if plan.repo is None:
        return diagnose(profiles["base"].evidence, head)
    mirror = Mirror(plan.repo)
    try:
        diff = mirror.diff(plan.base, plan.head)
    except BadInput:
        # The subject's code came from another repository, so this one was never fetched.
        diff = ""
    return diagnose(
        profiles["base"].evidence,
        head,
        diff=diff,
        read_at_head=lambda path: mirror.read_file(plan.head, path),
    )


def _saved(data: bytes, path: Path) -> Path:
    path.write_bytes(data)
    return path
