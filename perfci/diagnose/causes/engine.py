"""Causes in how the engine runs its steps: overlap, graphs, back ends and speculation."""

from collections import Counter
from collections.abc import Iterator, Sequence

from perfci.diagnose.amounts import totals, z_score
from perfci.diagnose.causes.case import Case
from perfci.diagnose.causes.functions import SYNCHRONOUS_OUTPUT
from perfci.diagnose.engines import ENGINES
from perfci.diagnose.engines.engine import Engine
from perfci.diagnose.engines.llumnix import DISPATCHED
from perfci.diagnose.evidence import Evidence
from perfci.diagnose.requests import loaded_s, mean_tpot_ms
from perfci.diagnose.settings import starts_ray
from perfci.diagnose.stacks.findings import ProfilePair
from perfci.diagnose.stacks.work import SampledWork
from perfci.diagnose.time_account import MIN_GROWTH
from perfci.wire.diagnosis import Cause, ValueDifference

MIN_GRAPH_SAMPLES = 20
MIN_STEP_SAMPLES = 10
# An engine that overlaps its steps still runs a few plain ones.
DOMINANCE = 4
# A request that is in every second step takes twice as many steps for a token.
MIN_RISE_IN_STEPS = 1.35
MIN_FALL_IN_ACCEPTANCE = 0.1
OWN_CHOICE = "the engine's own choice"
# The busiest instance's share of the requests must grow by this factor.
MIN_IMBALANCE = 1.3
MIN_Z_SCORE = 3.5


def lost_cuda_graphs(case: Case) -> Iterator[Cause]:
    setting = case.switched(engine.graphs_off for engine in ENGINES)
    evidence = [case.changed(setting)] if setting else []
    captured = [facts.captured_graphs for facts in case.facts]
    # Ray forwards its actors' logs, and may lose some of their lines.
    has_whole_log = not any(map(starts_ray, case.head.commands))
    if captured == [True, False] and has_whole_log:
        evidence.append(case.contrast("The log reports captured graphs", "yes", "no"))
    if case.profiles:
        base, head = case.profiles.base, case.profiles.head
        if _replays_graphs(base) >= MIN_GRAPH_SAMPLES and not _replays_graphs(head):
            evidence.append(case.contrast("The profile shows graphs replayed", "yes", "no"))
    if evidence:
        yield Cause(
            kind="lost-cuda-graphs",
            headline="CUDA graphs are off",
            summary="CUDA graphs are no longer used, so every kernel is launched from Python.",
            setting=setting.name if setting else None,
            evidence=tuple(evidence),
            advice="Remove the flag that forces eager mode, such as --enforce-eager, or find in "
            "the log why graphs were not captured.",
        )


def _replays_graphs(work: SampledWork) -> float:
    return sum(
        count
        for frame, count in work.inclusive.items()
        if frame.name.endswith("GraphLaunch") or frame == ("replay", "torch/cuda/graphs.py")
    )


def lost_asynchronous_steps(case: Case) -> Iterator[Cause]:
    """Trust the profile over the settings, which may not match what the engine did."""
    setting = case.switched(engine.overlap_off for engine in ENGINES)
    evidence = [case.changed(setting)] if setting else []
    function = None
    if case.profiles:
        engine = next((e for e in ENGINES if _steps_stopped_overlapping(e, case.profiles)), None)
        if engine is None:
            return
        ran = case.contrast("The engine core runs", engine.overlapped_step, engine.plain_step)
        evidence.insert(0, ran)
        function = engine.processes_outputs
    elif setting:
        evidence.append("There is no profile to confirm it.")
    else:
        return
    yield Cause(
        kind=SYNCHRONOUS_OUTPUT,
        headline="output processing is synchronous",
        summary="Output processing now blocks the next step: the engine finishes with one step's "
        "outputs before it starts another.",
        function=function,
        setting=setting.name if setting else None,
        evidence=tuple(evidence),
        advice="Turn asynchronous scheduling back on. Beside its own flag, the Ray executor and "
        "some speculative methods turn it off.",
    )


def _steps_stopped_overlapping(engine: Engine, profiles: ProfilePair) -> bool:
    base, head = (
        totals((frame.name, count) for frame, count in side.inclusive.items())
        for side in (profiles.base, profiles.head)
    )

    def runs(samples: dict[str, float], step: str, other: str) -> bool:
        return samples.get(step, 0) >= max(MIN_STEP_SAMPLES, DOMINANCE * samples.get(other, 0))

    overlapped, plain = engine.overlapped_step, engine.plain_step
    return runs(base, overlapped, plain) and runs(head, plain, overlapped)


def synchronous_scheduler(case: Case) -> Iterator[Cause]:
    """Under a plain Scheduler, a request is not scheduled until its last output is processed.

    vLLM warns of every custom class, even a sound one, so this rule goes by measurements.
    """
    names = [engine.custom_scheduler_setting or "" for engine in ENGINES]
    setting = next(filter(None, map(case.setting, names)), None)
    before, name = (facts.custom_scheduler for facts in case.facts)
    if name is None and setting:
        name = setting.head
    if name is None:
        return
    sign = _halved_batches(case)
    if sign is None and name != before:
        sign = _unexplained_slowdown(case)
    if sign:
        yield Cause(
            kind=SYNCHRONOUS_OUTPUT,
            headline="output processing is synchronous",
            summary=f"Under the scheduler class {name}, a request is not scheduled again until its "
            "last output is processed, so it misses a step or the device waits.",
            setting=setting.name if setting else None,
            evidence=(case.contrast("Scheduler class", before or "the engine's own", name), sign),
            advice=f"Make {name} a subclass of AsyncScheduler, not of Scheduler.",
        )


def _halved_batches(case: Case) -> str | None:
    base, head = _steps_per_token(case.base), _steps_per_token(case.head)
    if base and head and head >= MIN_RISE_IN_STEPS * base:
        return case.contrast("Steps for each token of a request", f"{base:.1f}", f"{head:.1f}")
    return None


def _unexplained_slowdown(case: Case) -> str | None:
    """Look for a slower TPOT that no new code explains.

    Requests that arrive together stay in one batch, and the device waits between steps instead.
    """
    base_ms, head_ms = mean_tpot_ms(case.base.requests), mean_tpot_ms(case.head.requests)
    if not (base_ms and head_ms):
        return "There are no timings to confirm it."
    own_work = any(each.in_step and each.difference.change == "new" for each in case.findings)
    if own_work or head_ms < (1 + MIN_GROWTH) * base_ms:
        return None
    return case.contrast("Mean TPOT", f"{base_ms:.1f} ms", f"{head_ms:.1f} ms")


def _steps_per_token(side: Evidence) -> float | None:
    """Return how many steps all engines together ran between two tokens of one request."""
    tpot_ms = mean_tpot_ms(side.requests)
    if not (side.engine.steps and tpot_ms):
        return None
    return side.engine.steps * tpot_ms / 1000 / loaded_s(side.requests)


def changed_backends(case: Case) -> Iterator[Cause]:
    asked = {
        name: setting
        for engine in ENGINES
        for name, names in engine.backend_settings.items()
        for setting in filter(None, map(case.setting, names))
    }
    base, head = (facts.backends for facts in case.facts)
    for name in sorted(base.keys() & head.keys() | asked.keys()):
        given = asked.get(name)
        before = base.get(name) or _backend_named(given.base if given else None)
        after = head.get(name) or _backend_named(given.head if given else None)
        if before.lower() == after.lower():
            continue
        setting = given or _setting_with_value(case, after)
        choose = "Leave the choice to the engine" if before == OWN_CHOICE else f"Choose {before}"
        yield Cause(
            kind="backend-change",
            headline=f"the {name} is {after}",
            summary=f"The engine runs another {name}: {after} in place of {before}.",
            setting=setting.name if setting else name,
            evidence=(case.changed(setting) if setting else case.contrast(name, before, after),),
            advice=f"{choose}, and compare again. If the engine refuses, its log says why.",
        )


def _backend_named(value: str | None) -> str:
    return OWN_CHOICE if value in (None, "None", "auto") else str(value)


def _setting_with_value(case: Case, value: str) -> ValueDifference | None:
    return next((s for s in case.settings if (s.head or "").lower() == value.lower()), None)


def lower_acceptance(case: Case) -> Iterator[Cause]:
    base, head = (facts.acceptance_length for facts in case.facts)
    if base and head and head <= (1 - MIN_FALL_IN_ACCEPTANCE) * base:
        settings = case.settings_like([r"spec|draft"])
        yield Cause(
            kind="speculative-acceptance",
            headline="fewer drafted tokens are accepted",
            summary=f"Speculative decoding yields {head:.2f} tokens in a step, not {base:.2f}.",
            setting=settings[0].name if settings else None,
            evidence=tuple(map(case.changed, settings)),
            advice="Check the draft model, its inputs and the sampling parameters.",
        )


def uneven_dispatch(case: Case) -> Iterator[Cause]:
    base, head = _requests_per_instance(case.base), _requests_per_instance(case.head)
    if not (sum(base) and sum(head)):
        return
    if len(case.head.requests_per_instance) < 2:
        # An instance that got nothing is in no log line.
        head += [0] * (len(base) - len(head))
    if len(head) < 2 or _imbalance(head) < MIN_IMBALANCE * _imbalance(base):
        return
    if z_score(sum(head) - head[0], head[0], 1 / (len(head) - 1)) >= MIN_Z_SCORE:
        yield Cause(
            kind="uneven-dispatch",
            headline="requests are dispatched unevenly",
            summary=f"One of {len(head)} instances gets {head[0] / sum(head):.0%} of the requests.",
            evidence=(case.contrast("Requests per instance", base, head),),
            advice="Check the dispatch policy, and that the load that it sees is fresh.",
        )


def _requests_per_instance(side: Evidence) -> list[int]:
    # The load client sees a layer as one instance, so only the layer's log can tell.
    if len(side.requests_per_instance) > 1:
        return sorted(side.requests_per_instance, reverse=True)
    # Names beyond the number of instances come from garbled lines.
    logged = Counter(DISPATCHED.findall(side.log)).most_common(side.instances)
    return [count for _, count in logged]


def _imbalance(counts: Sequence[int]) -> float:
    return max(counts) * len(counts) / sum(counts)
