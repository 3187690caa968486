"""What every form of report says of one run: a headline, sentences and a table."""

from dataclasses import dataclass

from perfci.metrics import METRICS
from perfci.wire.results import ArmName, Plan, RunResult, Trial, Verdict
from perfci.wording import (
    change_phrase,
    failure_sentence,
    metric_label,
    overhead_change_phrase,
    overhead_phrase,
    verdict_headline,
    verdict_sentences,
)

NO_TELEMETRY = "No GPU telemetry on this testbed."
_GPU_UTILIZATION = "gpu_util_mean_pct"


@dataclass(frozen=True)
class Summary:
    headline: str
    sentences: tuple[str, ...]
    # The first row is the header. Empty where nothing was judged.
    table: tuple[tuple[str, ...], ...] = ()


def summary_of(plan: Plan, result: RunResult) -> Summary:
    verdict = result.verdict
    if verdict is None:
        simulated = (f"Simulated: {plan.scenario.simulated}",) if plan.scenario.simulated else ()
        why = failure_sentence(plan, result.failure) if result.failure else "It was cancelled."
        return Summary("Failed: no verdict", (why, *simulated))
    sentences = [*verdict_sentences(plan, verdict), *_trial_notes(plan, result.trials)]
    if not any(_GPU_UTILIZATION in values for values in verdict.typical.values()):
        sentences.append(NO_TELEMETRY)
    return Summary(verdict_headline(plan, verdict), tuple(sentences), _table(plan, verdict))


def arm_label(plan: Plan, arm: ArmName) -> str:
    side, _, reference = arm.partition("-")
    target = plan.scenario.reference if reference else plan.scenario.subject
    return f"{target} ({side})" if plan.base else str(target)


def figure_text(metric: str, value: float | None) -> str:
    if value is None:
        return "not measured"
    unit = METRICS[metric].unit if metric in METRICS else ""
    digits = 0 if value >= 1000 else 1 if value >= 100 else 2
    return f"{value:,.{digits}f}{'' if unit == '%' else ' '}{unit}"


def _table(plan: Plan, verdict: Verdict) -> tuple[tuple[str, ...], ...]:
    arms: list[ArmName] = ["base" if plan.base else "head-reference", "head"]
    reference = plan.scenario.reference or ""
    measured = verdict.typical.get("head", {})
    metrics = [*verdict.metrics, *([_GPU_UTILIZATION] if _GPU_UTILIZATION in measured else [])]
    rows = []
    for metric in dict.fromkeys(metrics):
        change = verdict.metrics.get(metric)
        row = [
            metric_label(metric),
            *(figure_text(metric, verdict.typical.get(arm, {}).get(metric)) for arm in arms),
            change_phrase(metric, change, interval=True) if change else "not watched",
        ]
        if plan.base and verdict.overhead_pct:
            overhead_pct = verdict.overhead_pct.get(metric)
            row.append(
                "" if overhead_pct is None else overhead_phrase(metric, overhead_pct, reference)
            )
        if verdict.overhead_change:
            moved = verdict.overhead_change.get(metric)
            row.append(overhead_change_phrase(metric, moved, interval=True) if moved else "")
        rows.append(tuple(row))
    header = (
        *("metric", *(arm_label(plan, arm) for arm in arms), "change" if plan.base else "overhead"),
        *(["overhead at head"] if plan.base and verdict.overhead_pct else []),
        *(["change in overhead"] if verdict.overhead_change else []),
    )
    return (header, *rows) if rows else ()


def _trial_notes(plan: Plan, trials: tuple[Trial, ...]) -> list[str]:
    notes = list(dict.fromkeys(note for trial in trials for note in trial.notes))
    for arm in dict.fromkeys(trial.arm for trial in trials):
        own = [trial for trial in trials if trial.arm == arm]
        if failed := sum(trial.failed for trial in own):
            sent = failed + sum(trial.completed for trial in own)
            words = next((error for trial in own for error in trial.errors), "no reason given")
            notes.append(f"{failed} of {sent} requests to {arm_label(plan, arm)} failed: {words}")
    return notes
