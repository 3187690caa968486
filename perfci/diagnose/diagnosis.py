"""Compare two sides' profiles, logs and settings, and name the cause of a slowdown."""

from collections.abc import Callable
from dataclasses import dataclass

from perfci.diagnose.causes.case import Case
from perfci.diagnose.causes.counted import counted_causes
from perfci.diagnose.causes.kernels import DEVICE_SYNC, kernel_causes
from perfci.diagnose.causes.ranking import causes_of
from perfci.diagnose.engines.facts import facts_of
from perfci.diagnose.evidence import Evidence
from perfci.diagnose.frames import Frame
from perfci.diagnose.settings import effective_settings, listed_differences, value_differences
from perfci.diagnose.stacks.differences import compare_profiles
from perfci.diagnose.stacks.findings import ProfilePair, StackFinding
from perfci.diagnose.stacks.flame import flame_nodes
from perfci.diagnose.stacks.profile import Profile, read_stacks
from perfci.diagnose.stacks.touched import ReadFile, touched_test
from perfci.diagnose.stacks.work import includes_idle
from perfci.diagnose.throttling import throttling_causes, throttling_notes
from perfci.diagnose.time_account import request_parts, step_parts
from perfci.diagnose.traces.kernel_changes import changes_of, table_of
from perfci.diagnose.traces.like_steps import like_steps
from perfci.diagnose.traces.side import Traced, read_traces
from perfci.errors import BadInput
from perfci.wire.diagnosis import Cause, Diagnosis, ProfiledSide

FEW_SAMPLES = 200
# Added GPU idle time counts only from this share of the GPU's busy time.
MIN_ADDED_IDLE_SHARE = 0.02


@dataclass(frozen=True)
class _Reading:
    side: ProfiledSide
    stacks: Profile | None
    traced: Traced
    notes: list[str]


def diagnose(
    base: Evidence,
    head: Evidence,
    *,
    diff: str = "",
    sides: tuple[str, str] = ("base", "head"),
    read_at_head: ReadFile | None = None,
    strict: bool = False,
    slower: bool = True,
) -> Diagnosis:
    """Say why head is slower than base.

    `diff` is the culprit's `git diff --unified=0`, and `read_at_head` returns the text of one of
    its files. A profile that cannot be read becomes a note, or with `strict` raises BadInput.
    Unless head is known to be `slower`, the findings are headed as differences.
    """
    readings = _read(base, sides[0], strict), _read(head, sides[1], strict)
    tokens = (base.output_tokens or 0, head.output_tokens or 0)
    ranks, kernel_notes = like_steps(readings[0].traced.ranks, readings[1].traced.ranks, sides)
    kernel_changes = [changes_of(rank) for rank in ranks]
    kernel_tables = tuple(map(table_of, kernel_changes))
    of_kernels = kernel_causes(kernel_changes, sides)
    touched = touched_test(diff, read_at_head)
    profiles, findings = _compare(
        *readings,
        tokens if all(tokens) else None,
        touched,
        device_is_at_fault=any(cause.kind != DEVICE_SYNC for cause in of_kernels),
    )
    for_each_request = request_parts(base, head)
    facts = facts_of(base), facts_of(head)
    case = Case(
        base=base,
        head=head,
        sides=(readings[0].side, readings[1].side),
        facts=facts,
        time_parts=for_each_request or step_parts(kernel_tables),
        profiles=profiles,
        touched=touched,
        findings=[finding for finding in findings if finding.difference.clear],
        settings=value_differences(effective_settings(base), effective_settings(head)),
        packages=value_differences(base.packages, head.packages),
        different_programs=_different_programs(sides, profiles),
        slower=slower,
    )
    notes = [*base.notes, *head.notes, *readings[0].notes, *readings[1].notes, *kernel_notes]
    base_stacks, head_stacks = (reading.stacks for reading in readings)
    if base_stacks and head_stacks and includes_idle(base_stacks) != includes_idle(head_stacks):
        notes.append("Only one profile seems to include idle time. Take both with py-spy --idle.")
    has_other = ranks or (base.native_stacks and head.native_stacks) or head.counts
    if profiles is None and not (notes or has_other):
        notes.append(_why_nothing_compares(base, head))
    notes += throttling_notes(base.throttling, head.throttling, sides)
    # Throttling stops every thread, so it makes any function look slower.
    throttled = throttling_causes(base.throttling, head.throttling, sides)
    causes = (*throttled, *causes_of(case, of_kernels))
    rank = {cause.function: index for index, cause in enumerate(causes)}
    findings.sort(key=lambda finding: rank.get(finding.function.name, len(causes)))
    differences = [finding.difference for finding in findings]
    if base.counts and head.counts:
        exact, differences = counted_causes(case, base.counts, head.counts)
        causes = _after_exact_causes(exact, causes)
    return Diagnosis(
        slower=slower,
        time_parts=tuple(case.time_parts),
        time_per="step" if case.time_parts and not for_each_request else "request",
        simulated=base.simulated or head.simulated,
        causes=causes,
        notes=tuple(dict.fromkeys(notes)),
        base=readings[0].side,
        head=readings[1].side,
        counted=bool(base.counts and head.counts),
        differences=tuple(differences),
        kernels=kernel_tables,
        settings=listed_differences(base, head),
        engine=value_differences(facts[0].in_words(), facts[1].in_words()),
        packages=tuple(case.packages),
        flame=flame_nodes(profiles) if profiles else (),
    )


def _after_exact_causes(exact: list[Cause], guesses: tuple[Cause, ...]) -> tuple[Cause, ...]:
    """Counts say where the work is. Settings, logs and packages can only add why it is there."""
    if not exact:
        return ()
    reasons = {guess.kind: guess for guess in guesses if guess.known}
    causes = []
    for cause in exact:
        reason = reasons.pop(cause.kind, None)
        causes.append(cause.model_copy(update={"setting": reason.setting}) if reason else cause)
    return (*causes, *reasons.values())


def _why_nothing_compares(base: Evidence, head: Evidence) -> str:
    if base.torch_trace and head.torch_trace:
        return "The traces hold no CPU events to compare. Record them with CPU activities too."
    return "The two sides have no profiles of the same kind to compare."


def _read(evidence: Evidence, name: str, strict: bool) -> _Reading:
    stacks, samples, traced, notes = None, None, Traced(), []
    try:
        if evidence.stacks:
            stacks = read_stacks(evidence.stacks)
            samples = round(sum(stacks.counts.values()))
            if samples < FEW_SAMPLES:
                notes.append(f"{name} has only {samples} samples: small differences cannot show.")
        if evidence.torch_trace:
            traced = read_traces([evidence.torch_trace, *evidence.other_ranks_traces])
            if traced.idle_pct is None:
                notes.append(
                    f"The trace of {name} has no GPU events, so GPU idle time is unknown. "
                    "Record it on a GPU, with ProfilerActivity.CUDA."
                )
    except BadInput as error:
        if strict:
            raise
        notes.append(f"A profile of {name} was left out: {error}")
    side = ProfiledSide(
        name=name, samples=samples, gpu_idle_pct=traced.idle_pct, longest_gaps=traced.longest_gaps
    )
    return _Reading(side, stacks, traced, notes)


def _compare(
    base: _Reading,
    head: _Reading,
    tokens: tuple[int, int] | None,
    touched: Callable[[Frame], bool],
    *,
    device_is_at_fault: bool,
) -> tuple[ProfilePair | None, list[StackFinding]]:
    """Compare sampled stacks in preference to traces, since tracing distorts times."""
    results = []
    if base.stacks and head.stacks:
        results.append(compare_profiles(base.stacks, head.stacks, touched, tokens=tokens))
    before, after = base.traced, head.traced
    if before.host and after.host and before.host.counts and after.host.counts:
        if before.busy_us and after.busy_us:
            has_steps = before.steps and after.steps
            ratio = after.steps / before.steps if has_steps else after.busy_us / before.busy_us
            pair, findings = compare_profiles(before.host, after.host, touched, work_ratio=ratio)
            # When kernel times change, the gaps fall under other host code, which is not at fault.
            if after.idle_us - ratio * before.idle_us < MIN_ADDED_IDLE_SHARE * after.busy_us:
                findings = [f for f in findings if f.difference.change != "moved"]
                findings = [] if device_is_at_fault else findings
            results.append((pair, findings))
        elif not (results or before.busy_us or after.busy_us):
            results.append(compare_profiles(before.host, after.host, touched))
    clear = [result for result in results if any(f.difference.clear for f in result[1])]
    return (clear or results)[0] if results else (None, [])


def _different_programs(sides: tuple[str, str], profiles: ProfilePair | None) -> bool:
    if any("reference" in name for name in sides):
        return True
    if profiles is None:
        return False
    base, head = (
        {frame.package for frame in side.inclusive} for side in (profiles.base, profiles.head)
    )
    return ("ray" in base) != ("ray" in head)
