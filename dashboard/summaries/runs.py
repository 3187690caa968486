"""All that is known of one run."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import get_args

from dashboard.models import Run, Trial
from dashboard.summaries.metrics import scenario_named
from perfci.report.summary import Summary, summary_of
from perfci.text import clipped
from perfci.wire import results
from perfci.wire.diagnosis import Cause, Diagnosis
from perfci.wire.masking import masked_plan, shown_command
from perfci.wire.results import ArmName, is_left_out
from perfci.wording.findings import failure_sentence
from perfci.wording.headlines import verdict_summary
from perfci.wording.phrases import arm_label, capitalized, metric_label, overhead_phrase
from perfci.wording.rows import values_of

# A request's body may be a megabyte.
MAX_SETTING_LENGTH = 200
_GRAVEST_FIRST = ("regressed", "failed", "inconclusive", "improved", "", "unchanged", "left-out")


@dataclass(frozen=True)
class ShownArm:
    name: ArmName
    label: str
    # Its first trial, whose commands and packages represent the rest.
    trial: Trial


@dataclass(frozen=True)
class RunDetails:
    run: Run

    @cached_property
    def trials(self) -> list[Trial]:
        """The current attempt's trials, in the order in which they ran."""
        return list(self.run.trials.filter(attempt=self.run.attempt).order_by("pk"))

    @cached_property
    def arms(self) -> list[ShownArm]:
        firsts = {trial.arm: trial for trial in reversed(self.trials)}
        names = [name for name in get_args(ArmName) if name in firsts]
        return [ShownArm(name, arm_label(self.run.plan, name), firsts[name]) for name in names]

    @cached_property
    def summary(self) -> Summary | None:
        """The report on its result, or None if it has neither a verdict nor a failure."""
        if not (self.run.verdict or self.run.failure):
            return None
        trials = tuple(trial.result for trial in self.trials)
        return summary_of(self.run.plan, self.run.result.model_copy(update={"trials": trials}))

    @property
    def profile(self) -> Run | None:
        """The run itself, or the profile run of the same two sides."""
        run = self.run
        if run.kind != Run.Kind.COMPARE:
            return run if run.diagnosis_json else None
        profiles = reversed(runs_beside(run, Run.Kind.PROFILE, [run.scenario]))
        return next((each for each in profiles if each.fingerprint == run.fingerprint), None)

    @cached_property
    def retry(self) -> Run | None:
        """The next run of the same work, if someone asked for one."""
        run = self.run
        later = run.commit.runs.filter(pk__gt=run.pk).order_by("pk")
        rows = later.values_list("pk", "scenario", "kind", "base", "pull_request", "investigation")
        wanted = [run.scenario, run.kind, run.base_id, run.pull_request, None]
        pk = next((pk for pk, *rest in rows if rest == wanted), None)
        return Run.objects.get(pk=pk) if pk else None

    @cached_property
    def other_workloads(self) -> list[Run]:
        """The newest run of each other workload of its launch, at the same commits."""
        run, suite = self.run, self.run.project.suite
        launch = scenario_named(run.project, run.scenario).launch
        if launch is None:
            return []
        rows = run.commit.runs.order_by("pk").values_list("pk", "scenario", "kind", "base")
        newest = {name: pk for pk, name, *rest in rows if rest == [run.kind, run.base_id]}
        names = [name for name, each in suite.scenarios.items() if each.launch == launch]
        found = Run.objects.only("scenario", "kind", "state", "outcome").in_bulk(
            [newest[name] for name in names if name in newest and name != run.scenario]
        )
        return sorted(found.values(), key=lambda each: names.index(each.scenario))

    @property
    def workload(self) -> str:
        workload = masked_plan(self.run.plan).scenario.workload
        keys = workload.model_dump(include={"requests", "prompt_tokens", "output_tokens"})
        keys |= workload.model_dump(exclude_defaults=True)
        return ", ".join(
            f"{key} = {clipped(str(value), MAX_SETTING_LENGTH)}" for key, value in keys.items()
        )

    @property
    def headline(self) -> str:
        run = self.run
        if self.summary and run.kind == Run.Kind.COMPARE and run.verdict:
            return self.summary.headline
        words = result_phrase(run)
        return words if run.failure else capitalized(words)


def runs_beside(run: Run, kind: str, scenarios: Collection[str]) -> list[Run]:
    """Return the finished runs of the same commits on the same testbed, oldest first."""
    # Given the other conditions too, SQLite picks an index that holds nearly every run.
    rows = run.commit.runs.values_list("pk", "scenario", "kind", "state", "base", "testbed")
    wanted = [kind, Run.State.DONE, run.base_id, run.testbed_id]
    found = [pk for pk, scenario, *rest in rows if scenario in scenarios and rest == wanted]
    return list(Run.objects.filter(pk__in=found).order_by("pk"))


def status_of(run: Run) -> str:
    """Return its outcome or its state. A track run's outcome is about overhead, so is hidden."""
    is_judged = run.kind == Run.Kind.COMPARE or run.outcome in ("failed", "left-out")
    return run.outcome if is_judged and run.outcome else run.state


def gravity_of(run: Run) -> int:
    """Return a key that sorts the runs that need attention first."""
    return _GRAVEST_FIRST.index(run.outcome if run.outcome in _GRAVEST_FIRST else "")


def result_phrase(run: Run) -> str:
    if run.state == Run.State.QUEUED:
        return "waiting for a worker"
    if run.state == Run.State.RUNNING:
        return run.progress.activity if run.progress else "starting"
    if run.failure and is_left_out(run.failure):
        return f"Left out: {run.failure.reason.rstrip('. ')}."
    if run.failure:
        return failure_sentence(run.plan, run.failure)
    if verdict := run.verdict:
        scenario = run.plan.scenario
        known = [metric for metric in scenario.watch if metric in verdict.overhead_pct]
        if run.kind != Run.Kind.TRACK or not known or not scenario.reference:
            return verdict_summary(run.plan, verdict)
        metric = known[0]
        values = values_of(run.plan, verdict, metric)
        overhead_pct = verdict.overhead_pct[metric]
        overhead = overhead_phrase(metric, overhead_pct, scenario.reference, values=values)
        return f"{metric_label(metric)} {overhead}"
    if diagnosis := run.diagnosis:
        if diagnosis.causes:
            return f"{diagnosis.label_of(0).lower()}: {diagnosis.causes[0].headline}"
        return "no cause was found" if diagnosis.slower else "no difference was found"
    return f"cancelled: {run.cancel_reason}" if run.cancel_reason else run.state


def shown_trial(trial: results.Trial) -> results.Trial:
    """Keep only what is known to be harmless, since a worker masks only the suite's secrets."""
    commands = tuple(map(shown_command, trial.commands))
    return trial.model_copy(update={"commands": commands})


def labelled_causes(diagnosis: Diagnosis | None) -> list[tuple[str, Cause]]:
    """Return each cause with its label, such as "Cause" or "Also"."""
    if diagnosis is None:
        return []
    return [(diagnosis.label_of(rank), cause) for rank, cause in enumerate(diagnosis.causes)]
