"""Counted launches: all arms at once, the same work for each, and stored counts where they hold."""

import io
import time
import zipfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from functools import cache
from pathlib import Path

from perfci.diagnose.counts import COUNTS_NAME, ProcessCounts, WindowCounts, with_roles
from perfci.metrics import ERROR_RATE, POLLING, metric_named
from perfci.stats.counts import MAX_POLLING_PCT
from perfci.suite.fingerprint import fingerprint
from perfci.suite.workload import DEFAULT_CONCURRENCY
from perfci.system.atomic_write import write_durably
from perfci.wire.base import Value
from perfci.wire.results import ArmName, Failure, Plan, Trial, is_left_out
from workers.failures import StageFailed, during
from workers.load import client
from workers.load.shards import usable_cores
from workers.placement.base import Share
from workers.placement.site import Site
from workers.probes.counting.build import SOURCE
from workers.probes.counting.pacer import wait_for_turn
from workers.runner.busy_host import Observed
from workers.runner.launch import Running
from workers.runner.measurement import Measured
from workers.runner.trials import LOG_NAME, SAMPLES_NAME, Bench, Served, Task
from workers.runner.workloads import Warm
from workers.servers.arms import Arm
from workers.servers.kinds import KINDS
from workers.workspace.cache import key_of

# A server is this much slower under the counter, on a busy host.
SLOWDOWN = 20
# Lazy imports and first-time caches would otherwise be a large part of a short window.
LEAST_WARMUP_REQUESTS = 4
# The host's own libraries change now and then, and no key shows it.
STORED_COUNTS_MAX_AGE_S = 7 * 24 * 3600

POLLS = "The server works while it is idle, so its counts follow the clock and take more rounds."
STORED = "Some counts were kept from an earlier launch of the same code on this host."

_STORED_FILES = (LOG_NAME, COUNTS_NAME)
_RECORD_NAME = "record.json"


class _Record(Value):
    """What one arm's counted launch made of one workload."""

    # A window is only like another that came after the same workloads.
    context: str
    trial: Trial | None = None
    refusal: Failure | None = None


def count_round(
    bench: Bench, tasks: Mapping[ArmName, Sequence[Task]], round_index: int, *, is_first: bool
) -> dict[ArmName, list[Served]]:
    """Count each arm's tasks. In a comparison's first round, base may bring its stored counts."""
    plan, arms = bench.prepared.plan, [arm for arm in bench.prepared.arms if arm.name in tasks]
    served: dict[ArmName, list[Served]] = {}
    # A folder can change between two runs, and nothing would show it.
    if is_first and plan.kind == "compare" and plan.repo:
        for arm in arms:
            if arm.name.startswith("base") or plan.reuses_counts:
                stored = _stored(bench, arm, tasks[arm.name], round_index)
                if stored and stored[0] == _context(tasks[arm.name]):
                    served[arm.name] = stored[1]
    return served | _counted_at_once(
        bench, [arm for arm in arms if arm.name not in served], tasks, round_index
    )


def latest_counts(bench: Bench, tasks: Mapping[ArmName, Task]) -> dict[ArmName, Trial]:
    """Return counts for a diagnosis, with no launch if the verdict's own are still stored."""
    arms = bench.prepared.arms
    stored = {arm.name: _stored(bench, arm, [tasks[arm.name]], 0) for arm in arms}
    served = {name: found[1] for name, found in stored.items() if found}
    if len(served) < len(arms) or len({found[0] for found in stored.values() if found}) > 1:
        served = _counted_at_once(bench, arms, {name: [task] for name, task in tasks.items()}, 0)
    trials = {}
    for name, (outcome,) in served.items():
        if isinstance(outcome, StageFailed):
            raise outcome
        trials[name] = outcome.trial
    return trials


def with_counts(timed: Served, counted: Served | None) -> Served:
    """Return one trial that holds the figures of a timed launch and of a counted one."""
    if not (isinstance(timed, Observed) and isinstance(counted, Observed)):
        return timed
    own, other = timed.trial, counted.trial
    update = {
        "metrics": other.metrics | own.metrics,
        "notes": tuple(dict.fromkeys([*own.notes, *other.notes])),
        "spent_s": {name: s + other.spent_s.get(name, 0) for name, s in own.spent_s.items()},
    }
    return replace(timed, trial=own.model_copy(update=update))


def counted_plan(plan: Plan) -> Plan:
    """Return the plan with a load that no clock steers, and that is the same in every run."""
    scenario, workload = plan.scenario, plan.scenario.workload
    concurrency = workload.concurrency
    if workload.rate == "max":
        concurrency = DEFAULT_CONCURRENCY
    elif workload.rate:
        # By Little's law, as many as that rate keeps in flight while the device sets the pace.
        in_flight = round(workload.rate * workload.output_tokens * scenario.step.base_ms / 1000)
        concurrency = min(max(in_flight, 1), workload.requests)
    steady = {
        "concurrency": concurrency,
        "rate": None,
        "burstiness": 1,
        "turn_pause_ms": 0,
        "warmup_requests": max(
            workload.warmup_requests, min(workload.requests, LEAST_WARMUP_REQUESTS)
        ),
        "stall_timeout_s": workload.stall_timeout_s * SLOWDOWN,
    }
    scenario = scenario.model_copy(update={"workload": workload.model_copy(update=steady)})
    return plan.model_copy(update={"scenario": scenario, "seed": 0})


def _counted_at_once(
    bench: Bench, arms: Sequence[Arm], tasks: Mapping[ArmName, Sequence[Task]], round_index: int
) -> dict[ArmName, list[Served]]:
    """Arms cannot disturb each other's counts, so they share the host unless they need GPUs."""
    if not arms:
        return {}
    bench.announce(f"counting {' and '.join(map(str, arms))}")
    is_local = all(isinstance(site, Site) for site in bench.sites)
    can_share = is_local and not any(share.gpus for share in bench.shares)

    def count(arm: Arm) -> list[Served]:
        sites = {site: site.twin() if can_share else site for site in bench.sites}
        shares = [Share(sites[site], gpus) for site, gpus in bench.shares]
        own = replace(bench, shares=shares, is_counted=True)
        steady = [replace(task, plan=counted_plan(task.plan)) for task in tasks[arm.name]]
        served = list(map(_without_timings, own.serve(_patient(arm), steady, round_index, _window)))
        for task in steady:
            # Latencies under the counter say nothing of the server's own.
            (task.folder / SAMPLES_NAME).unlink(missing_ok=True)
        _store(bench, arm, tasks[arm.name], served)
        return served

    with ThreadPoolExecutor(max(2, usable_cores()) if can_share else 1) as threads:
        try:
            started = {arm.name: threads.submit(count, arm) for arm in arms}
            wait(started.values())
            # A server may open a fixed port of its own, as routers do for their metrics.
            return {
                arm.name: count(arm)
                if len(arms) > 1 and _found_its_port_taken(started[arm.name].exception())
                else started[arm.name].result()
                for arm in arms
            }
        except (KeyboardInterrupt, SystemExit):
            # Only this thread gets the signal, and the pool is about to wait for the others.
            bench.prepared.workspace.cancelled.set()
            raise


def _found_its_port_taken(error: BaseException | None) -> bool:
    return isinstance(error, StageFailed) and b"address already in use" in error.log.lower()


def _patient(arm: Arm) -> Arm:
    """Give a server longer to get ready. The default limit is generous, so it only doubles."""
    given_s, usual_s = arm.target.ready_timeout_s, KINDS[arm.target.kind].ready_timeout_s
    limit_s = max(SLOWDOWN * given_s, given_s + 60) if given_s else 2 * usual_s
    target = arm.target.model_copy(update={"ready_timeout_s": limit_s})
    return replace(arm, target=target, engine=arm.engine and _patient(arm.engine))


def _window(warm: Warm, folder: Path) -> Measured:
    running, sites = warm.running, warm.running.sites
    checkouts = [str(process.host.environment.cwd) for process in running.processes]
    for site in sites:
        site.open_count()
    # Only the simulated device lets a server go idle while it has requests.
    before_request = wait_for_turn if warm.plan.scenario.is_simulated else None
    job = replace(warm.job, is_counted=True, before_request=before_request)
    with during("measure"):
        load = client.measure(job, running.cancelled)
    windows = {site.address(): site.close_count(checkouts) for site in sites}
    running.fail_if_broken("measure", load)
    running.watch.spent_s["measure"] += load.ended_s - load.started_s
    by_command = [windows[each.host.address].by_command.pop(0) for each in running.processes]
    counts = WindowCounts(
        output_tokens=load.output_tokens, processes=_with_roles(running, by_command)
    )
    counts.save(folder)
    polling_pct = max(window.polling_pct for window in windows.values())
    notes = [POLLS] if polling_pct > MAX_POLLING_PCT else []
    metrics = counts.metrics() | {POLLING: polling_pct, ERROR_RATE: load.metrics.get(ERROR_RATE, 0)}
    # The client's own notes are about its timing.
    return Measured(warm, replace(load, notes=()), metrics, notes)


def _with_roles(
    running: Running, by_command: Sequence[Sequence[ProcessCounts]]
) -> tuple[ProcessCounts, ...]:
    """Tell layers from engines. A layer runs no steps on the simulated device.

    Where no command runs any, a layer is one that takes the load in front of others.
    """
    steps = [any(process.steps for process in own) for own in by_command]
    has_others_behind = not all(process.url for process in running.processes)
    return tuple(
        process
        for command, own, does_step in zip(running.processes, by_command, steps, strict=True)
        for process in with_roles(
            own, is_layer=not does_step if any(steps) else has_others_behind and bool(command.url)
        )
    )


def _without_timings(outcome: Served) -> Served:
    if isinstance(outcome, StageFailed):
        return outcome
    metrics = {
        name: value
        for name, value in outcome.trial.metrics.items()
        if name == ERROR_RATE or metric_named(name).is_counted
    }
    return replace(outcome, trial=outcome.trial.model_copy(update={"metrics": metrics}))


def _context(tasks: Sequence[Task]) -> str:
    return key_of([(fingerprint(t.plan.scenario, t.plan.targets), t.halvings) for t in tasks])


def _entry_name(bench: Bench, arm: Arm, plan: Plan) -> str:
    code = (arm.key, arm.commit, arm.packages, arm.image_digest, arm.engine_image_digest)
    measured = (fingerprint(plan.scenario, plan.targets), bench.testbed.model_dump())
    return f"counts-{key_of(code, measured, _own_code_key())}"


@cache
def _own_code_key() -> str:
    """Another perfci may send other requests, or count them otherwise."""
    sources = [SOURCE, *sorted(SOURCE.parents[2].rglob("*.py"))]
    return key_of([path.read_bytes() for path in sources])


def _store(bench: Bench, arm: Arm, tasks: Sequence[Task], served: Sequence[Served]) -> None:
    if not bench.prepared.plan.trusted:
        return
    store, context = bench.prepared.workspace.shared, _context(tasks)
    for task, outcome in zip(tasks, served, strict=True):
        if isinstance(outcome, Observed):
            record = _Record(context=context, trial=outcome.trial)
        elif is_left_out(outcome.failure) and "HTTP 4" in outcome.failure.reason:
            # Only a refusal is kept. Any other failure may not happen again.
            record = _Record(context=context, refusal=outcome.failure)
        else:
            continue
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            archive.writestr(_RECORD_NAME, record.model_dump_json())
            for name in _STORED_FILES if record.trial else ():
                archive.write(task.folder / name, name)
        folder = store.hold(entry := _entry_name(bench, arm, task.plan))
        folder.mkdir(exist_ok=True)
        write_durably(folder / "launch.zip", [packed.getvalue()])
        store.finish(entry)


def _stored(
    bench: Bench, arm: Arm, tasks: Sequence[Task], round_index: int
) -> tuple[str, list[Served]] | None:
    """Return the context of the stored counts, and their outcomes, if every task has some."""
    workspace, served, contexts = bench.prepared.workspace, list[Served](), set()
    for task in tasks:
        name = _entry_name(bench, arm, task.plan)
        folder = workspace.shared.existing(name)
        if folder is None:
            return None
        try:
            path = folder / "launch.zip"
            if time.time() - path.stat().st_mtime > STORED_COUNTS_MAX_AGE_S:
                return None
            with zipfile.ZipFile(path) as archive:
                record = _Record.model_validate_json(archive.read(_RECORD_NAME))
                archive.extractall(task.folder, _STORED_FILES if record.trial else ())
        except (OSError, ValueError, KeyError, zipfile.BadZipFile):
            return None
        contexts.add(record.context)
        served.append(_outcome_of(bench, arm, record, round_index))
    return (contexts.pop(), served) if len(contexts) == 1 else None


def _outcome_of(bench: Bench, arm: Arm, record: _Record, round_index: int) -> Served:
    if record.trial is None:
        assert record.refusal
        refusal = StageFailed(record.refusal.stage, record.refusal.reason)
        refusal.amend(**record.refusal.model_dump() | {"arm": arm.name})
        return refusal
    update: dict[str, object] = {
        "round": round_index,
        "arm": arm.name,
        "arms": tuple(each.name for each in bench.prepared.arms),
        "target": arm.target_name,
        "notes": (*record.trial.notes, STORED),
        "spent_s": {},
        "is_stored": True,
    }
    return Observed(record.trial.model_copy(update=update), [])
