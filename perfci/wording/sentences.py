"""What a verdict says beyond its headline and its rows. No figure of theirs is repeated."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from perfci.analysis.verdicts import fails_pull_request
from perfci.metrics import (
    ERROR_RATE,
    HOST_LIMIT,
    HOST_SHARE,
    ROLE_LABELS,
    instructions_of,
    metric_named,
)
from perfci.text import count_of
from perfci.wire.results import Plan, Verdict
from perfci.wording.phrases import (
    arm_label,
    listed,
    metric_label,
    overhead_phrase,
    percent_phrase,
    reference_label,
    sentence,
    words_of,
)
from perfci.wording.rows import has_outcome, values_between, values_of

_PACKAGES_NAMED = 5


def verdict_sentences(plan: Plan, verdict: Verdict) -> list[str]:
    """Return the sentences, the most important first."""
    return [
        *_doubts(plan, verdict),
        *_headroom(plan, verdict),
        *_reference_changes(plan, verdict),
        *_overhead_at_head(plan, verdict),
        *_budget(plan, verdict),
        *_changed_packages(verdict),
        *_rounds_left_out(verdict),
        *_not_judged(plan, verdict),
    ]


def simulated_sentence(plan: Plan) -> str:
    """Say what was simulated, or return "" if nothing was."""
    words = plan.scenario.simulated
    return sentence(f"simulated: {words.rstrip('.')}") if words else ""


def min_effect_sentence(plan: Plan, metrics: Sequence[str]) -> str:
    """Return a sentence like "The smallest change that matters is 2% (10% for mean TTFT)"."""
    labels_by_size = defaultdict(list)
    for metric in dict.fromkeys(metrics):
        if not metric_named(metric).in_points:
            labels_by_size[plan.scenario.min_effect_pct_of(metric)].append(metric_label(metric))
    if not labels_by_size:
        return ""
    usual, *others = sorted(labels_by_size, key=lambda size: (-len(labels_by_size[size]), size))
    exceptions = "; ".join(f"{size:g}% for {listed(labels_by_size[size])}" for size in others)
    return f"The smallest change that matters is {usual:g}%{f' ({exceptions})' if others else ''}."


def _doubts(plan: Plan, verdict: Verdict) -> Iterator[str]:
    if verdict.host_too_busy:
        yield (
            "Other processes kept the CPUs from the server, which says nothing of the code. "
            "Run it again when the host is quiet."
        )
    if verdict.answers_differ:
        steady = "The reference" if plan.base is None else "Base"
        other = plan.scenario.subject if plan.base is None else "head"
        yield (
            f"{steady} gave the same answers to a few fixed prompts at temperature 0 in every "
            f"launch, and {other} gave others. A gain may come from doing different work."
        )
    failures = verdict.metrics.get(ERROR_RATE)
    if failures and (failures.change_pct or 0) > 0:
        yield "A gain counts only in rounds that failed no more requests than the other side did."


def _headroom(plan: Plan, verdict: Verdict) -> Iterator[str]:
    """Say whether the host keeps up with the device, which a change in a count does not show."""
    head = verdict.typical.get("head", {})
    if not head.keys() >= {HOST_SHARE, HOST_LIMIT}:
        return
    # A layer is one process in front of all the instances.
    busiest = max(
        ROLE_LABELS,
        key=lambda role: (
            head.get(instructions_of(role), 0) / (1 if role == "layer" else plan.scenario.instances)
        ),
    )

    def figure(metric: str, sign: str, unit: str) -> str:
        before, now = (
            f"{value:,.0f}{sign}" if value >= 10 else f"{value:.2g}{sign}"
            for value in values_of(plan, verdict, metric) or (head[metric],) * 2
        )
        other = "at base" if plan.base is not None else f"in {reference_label(plan)}"
        return f"about {now} {unit}" + (f" ({before} {other})" if before != now else "")

    holds = "holds" if head[HOST_SHARE] >= 100 else "would hold"
    yield (
        f"The busiest process, the {ROLE_LABELS[busiest]}, needs "
        f"{figure(HOST_SHARE, '%', 'of a step')}, and {holds} the "
        f"device back from {figure(HOST_LIMIT, '', 'streams')}."
    )


def _reference_changes(plan: Plan, verdict: Verdict) -> Iterator[str]:
    changes, hides_a_loss = [], False
    for metric, change in verdict.reference_change.items():
        overhead_shrank = has_outcome(verdict.overhead_change, metric, "improved")
        is_no_gain = overhead_shrank and not has_outcome(verdict.metrics, metric, "improved")
        if is_no_gain or change.outcome in ("regressed", "improved"):
            changes.append(f"{metric_label(metric)} {_reference_change(verdict, metric)}")
        hides_a_loss = hides_a_loss or is_no_gain
    if changes:
        yield f"The reference, {reference_label(plan)}, itself changed: {'; '.join(changes)}."
    if hides_a_loss:
        yield "An overhead that shrank because the reference got worse is no recovery."


def _reference_change(verdict: Verdict, metric: str) -> str:
    change = verdict.reference_change[metric]
    if change.change_pct is None:
        worse, better = words_of(metric)
        return f"immeasurably {better if change.outcome == 'improved' else worse}"
    values = values_between(verdict, "base-reference", "head-reference", metric)
    hedge = "" if change.outcome in ("regressed", "improved") else "about "
    return hedge + percent_phrase(metric, change.change_pct, values=values)


def _overhead_at_head(plan: Plan, verdict: Verdict) -> Iterator[str]:
    # With no base, or with a reference on both sides, the rows already show the overhead.
    if plan.base is None or verdict.overhead_change:
        return
    parts = []
    for metric in plan.scenario.watch:
        if metric in verdict.overhead_pct:
            values = values_between(verdict, "head-reference", "head", metric)
            overhead_pct = verdict.overhead_pct[metric]
            phrase = overhead_phrase(metric, overhead_pct, reference_label(plan), values=values)
            parts.append(f"{metric_label(metric)} {phrase}")
    if parts:
        yield sentence(f"the overhead at head: {'; '.join(parts)}")


def _budget(plan: Plan, verdict: Verdict) -> Iterator[str]:
    if verdict.budget is None or plan.scenario.max_overhead_pct is None:
        return
    budget = f"the overhead budget of {plan.scenario.max_overhead_pct:g}%"
    if verdict.budget == "kept":
        yield sentence(f"{budget} is kept")
    elif verdict.budget == "undecided":
        yield sentence(
            f"{count_of(verdict.rounds, 'round')} could not tell whether {budget} is kept"
        )
    else:
        yield sentence(f"{budget} is breached by {listed([*map(metric_label, verdict.breached)])}")
        if plan.base is not None and not fails_pull_request(verdict):
            yield "Nothing shows that this change caused or worsened the breach."


def _rounds_left_out(verdict: Verdict) -> Iterator[str]:
    labels_by_rounds = defaultdict(list)
    for metric, rounds in verdict.outlier_rounds.items():
        if rounds:
            labels_by_rounds[rounds].append(metric_label(metric))
    for rounds, labels in labels_by_rounds.items():
        outliers = "as an outlier" if len(rounds) == 1 else "as outliers"
        yield f"{_rounds_were(rounds)} left out of {listed(labels)} {outliers}."
    rounds_by_reason = defaultdict(list)
    for index, reason in verdict.void_rounds.items():
        rounds_by_reason[reason.rstrip(". ")].append(index)
    for reason, indices in rounds_by_reason.items():
        yield f"{_rounds_were(indices)} left out as void: {reason}."


def _rounds_were(indices: Sequence[int]) -> str:
    """Number rounds from one, as the table of trials does."""
    numbers = listed([str(index + 1) for index in sorted(indices)])
    return f"Round {numbers} was" if len(indices) == 1 else f"Rounds {numbers} were"


def _not_judged(plan: Plan, verdict: Verdict) -> Iterator[str]:
    if verdict.output_tokens:
        counts = listed(
            [f"{count:,} by {arm_label(plan, arm)}" for arm, count in verdict.output_tokens.items()]
        )
        yield (
            "The server chose the lengths of its answers, so figures that depend on their length "
            f"are not judged. Output tokens in a trial: {counts}."
        )
    measured = verdict.typical.get("head", {}) if verdict.output_tokens else {}
    if missing := [metric_label(metric) for metric in verdict.unmeasured if metric not in measured]:
        yield f"Watched but not measured on this testbed, and so not judged: {listed(missing)}."


def _changed_packages(verdict: Verdict) -> Iterator[str]:
    if verdict.outcome not in ("regressed", "improved") or not verdict.changed_packages:
        return
    moves = [f"{name} {base} → {head}" for name, (base, head) in verdict.changed_packages.items()]
    if len(moves) > _PACKAGES_NAMED:
        moves = [*moves[:_PACKAGES_NAMED], f"{len(moves) - _PACKAGES_NAMED} more"]
    yield f"Packages differ between the sides: {listed(moves)}."
