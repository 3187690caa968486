"""A verdict at a glance, as every page, mail, comment and terminal shows it.

One sentence; then a row for each metric, with an interval plot where there can be a picture; then
whatever else a reader must know.
"""

from dataclasses import dataclass

from perfci.charts.intervals import Bar, bars_of
from perfci.metrics import GPU_UTILIZATION
from perfci.text import count_of
from perfci.wire.results import Plan, RunResult, Trial, Verdict
from perfci.wording.findings import failure_sentence
from perfci.wording.headlines import verdict_headline
from perfci.wording.phrases import arm_label, side_labels
from perfci.wording.rows import ChangeRow, verdict_rows
from perfci.wording.sentences import min_effect_sentence, simulated_sentence, verdict_sentences

NO_TELEMETRY = "No GPU telemetry on this testbed."
PLOT_KEY = "The line is no change, the band is too small to matter, and worse is to the right."


@dataclass(frozen=True)
class Summary:
    headline: str
    # What neither the headline nor the table says.
    sentences: tuple[str, ...]
    # The table as text, header first. It is empty if nothing was measured.
    table: tuple[tuple[str, ...], ...] = ()
    # The same rows as values.
    rows: tuple[ChangeRow, ...] = ()
    # How many rounds the figures rest on, and what size of change matters.
    caption: str = ""
    # Pages and mail show this sentence as a banner. It is empty if nothing was simulated.
    simulated: str = ""
    # In a grid of workloads: the outcome of each cell under the header, or "".
    cell_outcomes: tuple[tuple[str, ...], ...] = ()

    @property
    def header(self) -> tuple[str, ...]:
        return self.table[0] if self.table else ()

    @property
    def is_comparison(self) -> bool:
        return any(row.before for row in self.rows)

    @property
    def plotted(self) -> list[tuple[ChangeRow, Bar | None]]:
        return list(zip(self.rows, bars_of([row.worsening for row in self.rows]), strict=True))

    @property
    def plot_key(self) -> str:
        return PLOT_KEY if any(row.worsening for row in self.rows) else ""

    @property
    def notes(self) -> list[str]:
        """List everything that follows the table, for plain text with no banner or caption."""
        return [line for line in (self.caption, *self.sentences, self.simulated) if line]


def summary_of(plan: Plan, result: RunResult) -> Summary:
    simulated = simulated_sentence(plan)
    if result.verdict is None:
        why = failure_sentence(plan, result.failure) if result.failure else "It was cancelled."
        return Summary("Failed: no verdict", (why,), simulated=simulated)
    verdict = result.verdict
    rows = tuple(verdict_rows(plan, verdict))
    sentences = [*verdict_sentences(plan, verdict), *_trial_notes(plan, result.trials)]
    has_telemetry = any(GPU_UTILIZATION in values for values in verdict.typical.values())
    if verdict.rounds and not has_telemetry:
        sentences.append(NO_TELEMETRY)
    return Summary(
        headline=verdict_headline(plan, verdict),
        sentences=tuple(sentences),
        table=_table(plan, rows),
        rows=rows,
        caption=_caption(plan, verdict),
        simulated=simulated,
    )


def _table(plan: Plan, rows: tuple[ChangeRow, ...]) -> tuple[tuple[str, ...], ...]:
    if not rows:
        return ()
    if not any(row.before for row in rows):
        return (("metric", arm_label(plan, "head")), *((row.label, row.after) for row in rows))
    change = "change" if plan.base is not None else "overhead"
    header = ("metric", *side_labels(plan), change, "interval")
    cells = ((r.label, r.before, r.after, r.qualified_change, r.interval) for r in rows)
    return (header, *cells)


def _caption(plan: Plan, verdict: Verdict) -> str:
    if not verdict.rounds:
        return ""
    min_effect = min_effect_sentence(plan, [metric for metric, _ in verdict.judged])
    return f"From {count_of(verdict.rounds, 'round')}. {min_effect}".rstrip()


def _trial_notes(plan: Plan, trials: tuple[Trial, ...]) -> list[str]:
    notes = list(dict.fromkeys(note for trial in trials for note in trial.notes))
    for arm in dict.fromkeys(trial.arm for trial in trials):
        own = [trial for trial in trials if trial.arm == arm]
        if failed := sum(trial.failed for trial in own):
            sent = failed + sum(trial.completed for trial in own)
            words = next((error for trial in own for error in trial.errors), "no reason given")
            notes.append(f"{failed} of {sent} requests to {arm_label(plan, arm)} failed: {words}")
    return notes
