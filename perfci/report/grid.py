"""One answer for all the workloads of a launch: a sentence, and a grid of workloads by metrics."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from perfci.analysis.verdicts import outcome_with_budget, worsening_range
from perfci.metrics import (
    ERROR_RATE,
    GAP_INSTRUCTIONS,
    INSTRUCTIONS,
    ROLE_LABELS,
    instructions_of,
    metric_named,
    with_parts,
    worse_sign,
)
from perfci.report.summary import Summary
from perfci.text import count_of
from perfci.wire.results import Change, Outcome, Plan, RunResult, Verdict, is_left_out, worst
from perfci.wording.findings import failure_sentence
from perfci.wording.headlines import verdict_headline
from perfci.wording.phrases import amount, arm_label, figure_text, listed, metric_label, words_of
from perfci.wording.rows import values_of
from perfci.wording.sentences import min_effect_sentence, simulated_sentence

UNCHANGED_MARK = "\N{MIDDLE DOT}"

_HEADINGS = {
    **{instructions_of(role): label for role, label in ROLE_LABELS.items()},
    GAP_INSTRUCTIONS: "gap",
}
_COSTS_PER_TOKEN = (INSTRUCTIONS, "server_cpu_ms_per_token", "tpot_mean_ms", "tpot_p50_ms")
# Each of these workloads is `plain` with more of one thing.
_MORE_OF = {
    "long-prompts": "the length of the prompt",
    "long-answers": "the length of the answer",
    "many-streams": "the number of streams",
}


@dataclass(frozen=True)
class WorkloadResult:
    plan: Plan
    result: RunResult

    @property
    def label(self) -> str:
        return self.plan.scenario.standard_workload or self.plan.scenario.name

    @property
    def is_left_out(self) -> bool:
        return is_left_out(self.result.failure)

    @property
    def outcome(self) -> Outcome:
        verdict = self.result.verdict
        return outcome_with_budget(self.plan, verdict) if verdict else "failed"

    @property
    def loss(self) -> float:
        """Return the largest proven loss, in units of the smallest change that matters."""
        changes = self.result.verdict.judged if self.result.verdict else []
        losses = [
            worsening_range(metric, change)[0] / self.plan.scenario.min_effect_pct_of(metric)
            for metric, change in changes
            if change.outcome == "regressed"
        ]
        return max(losses, default=0.0)


def grid_summary(found: Sequence[WorkloadResult]) -> Summary:
    """`found` holds the workloads of one launch, in the order in which to show them."""
    served = [each for each in found if not each.is_left_out]
    verdicts = [(each, each.result.verdict) for each in served if each.result.verdict]
    plan = found[0].plan
    columns = _columns([verdict for _, verdict in verdicts])
    rows = [
        [each.label, *(_cell(each, metric) for metric in columns), _other_findings(each, columns)]
        for each in served
    ]
    table = [["workload", *(_HEADINGS.get(m) or metric_label(m) for m in columns), "also"], *rows]
    if not any(row[-1] for row in rows):
        table = [row[:-1] for row in table]
    key = f"{UNCHANGED_MARK} is no change that matters. {min_effect_sentence(plan, columns)}"
    if any(metric_named(metric).part_of for metric in columns):
        key = f"Each process's instructions for a token. {key}"
    return Summary(
        headline=_headline(served),
        sentences=(*_growth(served), *_failures(found)),
        table=tuple(map(tuple, table)) if verdicts else (),
        cell_outcomes=tuple(
            ("", *(_outcome_of(each, metric) for metric in columns), each.outcome)
            for each in served
        ),
        caption=key.strip() if verdicts else "",
        simulated=simulated_sentence(plan),
    )


def figures_summary(found: Sequence[WorkloadResult]) -> Summary:
    """Return the subject's figures in each workload of one launch, with no judgement."""
    verdicts = [(each, each.result.verdict) for each in found if each.result.verdict]
    figures = {each.label: verdict.typical.get("head", {}) for each, verdict in verdicts}
    watched = with_parts(metric for each in found for metric in each.plan.scenario.watch)
    candidates = dict.fromkeys((*watched, ERROR_RATE))
    columns = [m for m in candidates if any(own.get(m) for own in figures.values())]
    rows = [
        (label, *(figure_text(m, own[m]) if m in own else "" for m in columns))
        for label, own in figures.items()
    ]
    header = ("workload", *(_HEADINGS.get(m) or metric_label(m) for m in columns))
    return Summary(
        headline=f"Measured {len(figures)} of {len(found)} workloads",
        sentences=tuple(_failures(found)),
        table=(header, *rows) if rows else (),
        simulated=simulated_sentence(found[0].plan),
    )


def _headline(served: Sequence[WorkloadResult]) -> str:
    outcome = worst(each.outcome for each in served)
    alike = sorted((e for e in served if e.outcome == outcome), key=lambda each: -each.loss)
    if not alike:
        return "Failed: the server took no workload"
    if outcome == "unchanged":
        return f"Unchanged in {f'all {len(alike)} workloads' if len(alike) > 1 else alike[0].label}"
    first = alike[0]
    verdict = first.result.verdict
    headline = verdict_headline(first.plan, verdict) if verdict else "Failed: no verdict"
    word, colon, rest = headline.partition(": ")
    others = len(alike) - 1
    more = f" (and {count_of(others, 'more workload')})" if others else ""
    return f"{word} in {first.label}{more}{colon}{rest}"


def _columns(verdicts: Sequence[Verdict]) -> list[str]:
    """Return the metrics that most workloads share, with per-process parts replacing a total."""
    judged = [metric for verdict in verdicts for metric in verdict.metrics if metric != ERROR_RATE]
    sums = {metric_named(metric).part_of for metric in judged}
    shared = (m for m in dict.fromkeys(judged) if 2 * judged.count(m) > len(verdicts))
    return [metric for metric in shared if metric not in sums]


def _outcome_of(found: WorkloadResult, metric: str) -> str:
    verdict = found.result.verdict
    return verdict.metrics[metric].outcome if verdict and metric in verdict.metrics else ""


def _cell(found: WorkloadResult, metric: str) -> str:
    verdict = found.result.verdict
    if verdict is None or metric not in verdict.metrics:
        return ""
    change = verdict.metrics[metric]
    if change.outcome == "unchanged":
        return UNCHANGED_MARK
    if change.outcome == "inconclusive":
        return "undecided"
    values = values_of(found.plan, verdict, metric)
    if values and (metric_named(metric).floor or metric_named(metric).unit in ("streams", "%")):
        return " \N{RIGHTWARDS ARROW} ".join(figure_text(metric, value) for value in values)
    word = words_of(metric)[change.outcome == "improved"]
    return word if change.change_pct is None else f"{amount(metric, change.change_pct)} {word}"


def _other_findings(found: WorkloadResult, columns: Sequence[str]) -> str:
    if (verdict := found.result.verdict) is None:
        return "cancelled" if found.result.state == "cancelled" else "failed"
    sums = {metric_named(metric).part_of for metric in columns}
    changed = [m for m, change in verdict.metrics.items() if change.outcome != "unchanged"]
    findings = [
        f"{metric_label(metric)} {_cell(found, metric)}"
        for metric in changed
        if metric not in columns and metric not in sums
    ]
    is_explained = changed or found.outcome == "unchanged"
    return "; ".join(findings) if is_explained else verdict_headline(found.plan, verdict)


def _growth(served: Sequence[WorkloadResult]) -> Iterator[str]:
    """Report each per-token cost that rose more in a scaled-up workload than in `plain`."""
    changes = {e.label: e.result.verdict.metrics for e in served if e.result.verdict}
    plain = changes.get("plain", {})
    costs = [m for m in plain if (metric_named(m).part_of or m) in _COSTS_PER_TOKEN]
    for label, more_of in _MORE_OF.items():
        own = changes.get(label, {})
        grown = [m for m in costs if m in own and _rose_twice_as_far(m, own[m], plain[m])]
        if grown:
            metric = max(grown, key=lambda each: own[each].change_pct or math.inf)
            yield (
                f"A cost has begun to grow with {more_of}: {metric_label(metric)} rose more in "
                f"{label} than in plain."
            )


def _rose_twice_as_far(metric: str, change: Change, usual: Change) -> bool:
    """Require twice the rise, since a fixed added cost is a larger share of a cheaper token."""
    usual_pct = max(worsening_range(metric, usual)[1], worse_sign(metric) * (usual.change_pct or 0))
    return change.outcome == "regressed" and worsening_range(metric, change)[0] > 2 * usual_pct


def _failures(found: Sequence[WorkloadResult]) -> Iterator[str]:
    labels: defaultdict[tuple[bool, str], list[str]] = defaultdict(list)
    for each in found:
        if failure := each.result.failure:
            why = (
                left_out_reason(each) if each.is_left_out else failure_sentence(each.plan, failure)
            )
            labels[each.is_left_out, why].append(each.label)
    for (was_left_out, why), own in sorted(labels.items()):
        which = "every workload" if len(own) == len(found) > 1 else listed(own)
        yield f"{'Left out' if was_left_out else 'Failed in'} {which}: {why}"


def left_out_reason(found: WorkloadResult) -> str:
    failure = found.result.failure
    assert failure
    who = arm_label(found.plan, failure.arm) if failure.arm else "the server"
    return f"{who} does not serve it ({failure.reason.removeprefix('every request failed: ')})."
