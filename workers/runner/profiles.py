"""Profile runs: one trial of each side under the profilers, then the diagnosis."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np

from perfci.diagnose.counts import COUNTS_NAME, WindowCounts
from perfci.diagnose.diagnosis import diagnose
from perfci.diagnose.evidence import CompletedRequest, Evidence
from perfci.diagnose.requests import loaded_s
from perfci.diagnose.throttling import Throttling
from perfci.errors import BadInput
from perfci.metrics import is_counted, is_timed
from perfci.system.git import Mirror
from perfci.wire.diagnosis import Diagnosis
from perfci.wire.results import ArmName, Plan, RunResult, Trial
from workers.failures import StageFailed
from workers.load.job import LoadResult
from workers.probes.device_steps import busy_pct_under_load
from workers.probes.engine import metrics_between, scrape
from workers.probes.profiler import Profiles
from workers.runner.counting import latest_counts
from workers.runner.launch import Running
from workers.runner.measurement import Measured, measure
from workers.runner.progress import Clock
from workers.runner.trials import LOG_NAME, Bench, Task
from workers.runner.workloads import Warm, warm_up
from workers.servers.arms import Arm
from workers.servers.readiness import HttpAnswer
from workers.servers.tracing import runs_an_engine

# At 100 samples a second, a function with a few percent of a thread's time then stands out.
MIN_SAMPLING_S = 8

# The placeholders whose values differ between two sides by perfci's own doing.
_CHOSEN = ("port", "checkout", "python", "commit")


@dataclass(frozen=True)
class ProfiledTrial:
    trial: Trial
    evidence: Evidence
    folder: Path


def profile(bench: Bench, clock: Clock, keep: Callable[[Trial, Path], None]) -> RunResult:
    """Diagnose from counts where they show a cause, since they are exact and often stored."""
    plan = bench.prepared.plan
    profiles = _counted_profiles(bench) if is_counted(plan.scenario.watch) else {}
    diagnosis = diagnosis_of(plan, profiles) if profiles else None
    if diagnosis and (diagnosis.causes or not is_timed(plan.scenario.watch)):
        for each in profiles.values():
            keep(each.trial, each.folder)
    else:
        profiles = _timed_profiles(bench, clock, keep)
        clock.announce("looking for the cause")
        diagnosis = diagnosis_of(plan, profiles)
    trials = tuple(each.trial for each in profiles.values())
    return RunResult(state="done", trials=trials, diagnosis=diagnosis)


def _counted_profiles(bench: Bench) -> dict[ArmName, ProfiledTrial]:
    plan, workspace = bench.prepared.plan, bench.prepared.workspace
    tasks = {arm.name: Task(plan, workspace.new_records_folder()) for arm in bench.prepared.arms}
    profiles = {}
    for name, trial in latest_counts(bench, tasks).items():
        folder = tasks[name].folder
        evidence = Evidence(
            counts=WindowCounts.load(folder / COUNTS_NAME),
            simulated=plan.scenario.is_simulated,
            log=(folder / LOG_NAME).read_text(errors="replace"),
            packages=trial.packages,
        )
        profiles[name] = ProfiledTrial(trial, evidence, folder)
    return profiles


def _timed_profiles(
    bench: Bench, clock: Clock, keep: Callable[[Trial, Path], None]
) -> dict[ArmName, ProfiledTrial]:
    arms = bench.prepared.arms
    # Compiling is over before the profilers start, so sides that are both cold need no launch
    # beforehand. A cold side beside a warm one would differ in its log and its free memory.
    if any(bench.has_compiled(arm) for arm in arms):
        for arm in filter(bench.is_cold, arms):
            clock.announce(f"first launch of {arm}, which is not counted")
            with bench.folder() as folder, bench.launched(arm, folder) as running:
                warm_up(running, bench.prepared.plan, bench.prepared.tokenizer)
            bench.mark_warm(arm)
    clock.trials_begin(len(arms))
    profiles = {}
    for arm in arms:
        clock.announce(f"profiling {arm}")
        folder = bench.prepared.workspace.new_records_folder()
        profiles[arm.name] = profile_trial(bench, arm, folder)
        bench.mark_warm(arm)
        clock.trial_ended()
        keep(profiles[arm.name].trial, folder)
    return profiles


def profile_trial(bench: Bench, arm: Arm, folder: Path) -> ProfiledTrial:
    scenario, workspace = bench.prepared.plan.scenario, bench.prepared.workspace
    with bench.launched(arm, folder, traced=_is_traced(bench.prepared.plan, arm)) as running:
        warm = warm_up(running, bench.prepared.plan, bench.prepared.tokenizer)
        engines = _engine_urls(running)
        before = scrape(engines)
        for site in running.sites:
            site.start_stacks()
        enough_at = time.monotonic() + MIN_SAMPLING_S
        passes = [measure(warm)]
        while time.monotonic() < enough_at:
            passes.append(measure(warm, repeat=len(passes)))
        sampled = [site.stop_stacks() for site in running.sites]
        busy_pct = _device_busy_pct(running, passes)
        engine = metrics_between(before, scrape(engines))
        trace = Profiles()
        # Any other server might take a request to start its profiler for load.
        known = [p.engine_url for p in running.processes if p.engine_url and runs_an_engine(p)]
        if running.setting.trace_folder and (known or engines):
            trace = _traced(warm, (known or engines)[0], repeat=len(passes))
    trial = bench.record(passes[0], 0, folder).model_copy(update={"void": None})
    traces = _saved_traces(trace, folder)
    evidence = Evidence(
        stacks=_saved((each.python for each in sampled), folder, "stacks"),
        native_stacks=_saved((each.native for each in sampled), folder, "native"),
        startup_stacks=_saved((one for each in sampled for one in each.startup), folder, "startup"),
        startup_s=trial.metrics["startup_s"] if "startup_s" in scenario.watch else None,
        torch_trace=traces[0] if traces else None,
        other_ranks_traces=traces[1:],
        output_tokens=sum(each.load.output_tokens for each in passes),
        requests=[request for each in passes for request in _requests(each.load)],
        instances=scenario.instances,
        requests_per_instance=passes[0].load.requests_per_instance,
        engine=engine,
        gc_pauses=[pauses for each in sampled for pauses in each.gc_pauses],
        memory_mib=[reading for each in passes for reading in each.memory_mib],
        device_busy_pct=busy_pct,
        throttling=_worst_throttling(passes),
        simulated=scenario.is_simulated,
        log=(folder / LOG_NAME).read_text(errors="replace"),
        commands=trial.commands,
        placeholders={
            process.values[name]: f"{{{name}}}"
            for process in running.processes
            for name in _CHOSEN
            if process.values.get(name)
        },
        own_folders=(str(workspace.temp), str(workspace.shared.root)),
        packages=trial.packages,
        notes=[
            *(n for each in sampled for n in each.python.notes + each.native.notes),
            *trace.notes,
        ],
    )
    return ProfiledTrial(trial, evidence, folder)


def _traced(warm: Warm, url: str, repeat: int) -> Profiles:
    """Writing a trace can stall or kill an engine, which must not cost the other evidence."""
    site, folder = warm.running.sites[0], warm.running.setting.trace_folder
    assert folder
    site.start_trace(url, folder)
    notes = []
    try:
        measure(warm, repeat=repeat)
    except StageFailed as error:
        notes.append(f"The server broke while it was traced: {error.failure.reason.rstrip('.')}.")
    trace = site.stop_trace()
    return Profiles(trace.files, [*trace.notes, *notes])


def diagnosis_of(plan: Plan, profiles: dict[ArmName, ProfiledTrial]) -> Diagnosis:
    head, slower = profiles["head"].evidence, plan.known_slower
    if plan.base is None:
        reference = profiles["head-reference"].evidence
        return diagnose(reference, head, sides=("reference", "subject"), slower=slower)
    if plan.repo is None:
        return diagnose(profiles["base"].evidence, head, slower=slower)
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
        slower=slower,
    )


def _is_traced(plan: Plan, arm: Arm) -> bool:
    # A sandboxed server could leave anything in the folder that a trace is read from.
    if not plan.trusted or plan.scenario.is_simulated:
        return False
    return arm.innermost.protocol != "generate"


def _engine_urls(running: Running) -> list[str]:
    """Find the servers that have an engine's metrics. A router may only pass them on."""
    behind: list[str] = []
    in_front: list[str] = []
    for process in running.processes:
        if isinstance(process.readiness, HttpAnswer):
            url = f"http://{process.readiness.address}:{process.readiness.port}"
            if scrape([url]):
                (in_front if process.url else behind).append(url)
    return behind or in_front


def _requests(load: LoadResult) -> list[CompletedRequest]:
    done = np.isfinite(load.samples["ttft_ms"] + load.samples["e2e_ms"])
    sent_s = load.started_s + load.samples["start_s"][done]
    first_token_s = sent_s + load.samples["ttft_ms"][done] / 1000
    ended_s = sent_s + load.samples["e2e_ms"][done] / 1000
    columns = (sent_s, first_token_s, ended_s, load.samples["output_tokens"][done])
    return [
        CompletedRequest(*row) for row in zip(*(column.tolist() for column in columns), strict=True)
    ]


def _worst_throttling(passes: Sequence[Measured]) -> Throttling | None:
    found = (host.throttling for each in passes for host in each.contention if host)
    return max(filter(None, found), key=lambda each: each.share, default=None)


def _device_busy_pct(running: Running, passes: Sequence[Measured]) -> float | None:
    """A device with no request to serve is not waiting for the host."""
    if running.setting.scenario.is_simulated:
        requests = [request for each in passes for request in _requests(each.load)]
        return busy_pct_under_load(
            [steps for site in running.sites for steps in site.device_steps()],
            [(each.ended_s - each.first_token_s, each.output_tokens) for each in requests],
        )
    busy_pct = []
    for each in passes:
        load, utilization_pct = each.load, each.metrics.get("gpu_util_mean_pct")
        loaded_share = loaded_s(_requests(load)) / (load.ended_s - load.started_s)
        if utilization_pct is None or not loaded_share:
            return None
        busy_pct.append(min(100, utilization_pct / loaded_share))
    return fmean(busy_pct)


def _saved(recorded: Iterable[Profiles], folder: Path, name: str) -> list[Path]:
    profiles = [data for each in recorded for data in each.files]
    paths = [folder / f"{name}-{index}.folded.gz" for index in range(len(profiles))]
    for path, data in zip(paths, profiles, strict=True):
        path.write_bytes(data)
    return paths


def _saved_traces(trace: Profiles, folder: Path) -> list[Path]:
    paths = []
    for index, data in enumerate(trace.files):
        paths.append(folder / (f"torch-trace-{index}.json.gz" if index else "torch-trace.json.gz"))
        paths[-1].write_bytes(data)
    return paths
