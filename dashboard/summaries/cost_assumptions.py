"""Estimate the cost of a project's coming runs from its recent ones."""

from datetime import timedelta
from statistics import fmean, median
from typing import Any

from django.db.models import QuerySet, Sum
from django.utils import timezone

from dashboard.models import Project, Run, Trial
from dashboard.scheduling.noise import noise_of
from perfci.suite.fingerprint import fingerprint
from perfci.suite.model import Scenario, Suite

RECENT = timedelta(days=30)
# A rate is not taken from a shorter history, nor a mean from fewer runs.
LEAST_DAYS = 2
FEWEST_RUNS = 3
TIMED_RUNS = 50


def measured_assumptions(project: Project, suite: Suite, scenario: Scenario) -> dict[str, Any]:
    """Return the cost assumptions that history can supply. `suite` may not be the project's."""
    same = {"scenario": scenario.name, "fingerprint": fingerprint(scenario, suite.targets)}
    recent = project.runs.filter(queued_at__gte=timezone.now() - RECENT)
    done = recent.filter(**same, state=Run.State.DONE)
    known = _trial_length(done) | _rounds(done) | _rates(recent, done)
    if noise_pct := noise_of(project.series.filter(**same), scenario)["known_noise_pct"]:
        known["noise_pct"] = noise_pct
    return known


def _trial_length(done: QuerySet[Run]) -> dict[str, Any]:
    """A run holds its GPUs through builds and first launches too, so trials share that time."""
    lengths_s = []
    for run in done.exclude(kind=Run.Kind.PROFILE).order_by("-id")[:TIMED_RUNS]:
        trials = [trial.result for trial in run.trials.filter(attempt=run.attempt)]
        if trials and run.started_at and run.ended_at:
            spent_s = sum(sum(trial.spent_s.values()) for trial in trials)
            held_s = (run.ended_at - run.started_at).total_seconds() / run.sharers
            lengths_s.append(max(spent_s, held_s) / len(trials))
    return {"trial_s": median(lengths_s), "cold_launch_trials": 0} if lengths_s else {}


def _rounds(done: QuerySet[Run]) -> dict[str, Any]:
    known = {}
    checks = done.filter(trigger=Run.Trigger.PULL_REQUEST, kind=Run.Kind.COMPARE)
    if len(rounds := list(checks.values_list("rounds", flat=True))) >= FEWEST_RUNS:
        known["compare_rounds"] = fmean(rounds)
    auto = done.filter(kind=Run.Kind.TRACK, plan_json__scenario__rounds="auto")
    commits = auto.exclude(trigger=Run.Trigger.MORE_ROUNDS).count()
    if commits >= FEWEST_RUNS:
        more = done.filter(trigger=Run.Trigger.MORE_ROUNDS).aggregate(all=Sum("rounds"))["all"]
        known["auto_rounds"] = 1 + (more or 0) / commits
    return known


def _rates(recent: QuerySet[Run], done: QuerySet[Run]) -> dict[str, Any]:
    first = recent.order_by("queued_at").values_list("queued_at", flat=True).first()
    days = (timezone.now() - first) / timedelta(days=1) if first else 0
    if days < LEAST_DAYS:
        return {}
    searches = done.filter(trigger=Run.Trigger.INVESTIGATION)
    known = {"investigation_trials_a_day": Trial.objects.filter(run__in=searches).count() / days}
    for name, trigger in (
        ("pushes", Run.Trigger.PUSH),
        ("pull_requests", Run.Trigger.PULL_REQUEST),
    ):
        # A count of zero is no rate: the suite may not have asked for such runs.
        if commits := recent.filter(trigger=trigger).values("commit").distinct().count():
            known[f"{name}_a_day"] = commits / days
    return known
