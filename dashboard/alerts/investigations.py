"""Drive `next_step` with the queue, as the command line drives it with a loop.

A suspected regression that its runs could not settle is tried again later.
"""

import logging
from collections import defaultdict
from typing import Any

from django.db.models import Max, Min
from django.utils import timezone

from dashboard.alerts.findings import publish
from dashboard.alerts.scope import Scope
from dashboard.models import Alert, Investigation, Point, Priority, Run, Series, Worker
from dashboard.models.fields import as_json
from dashboard.scheduling.batches import for_each_isolated
from dashboard.scheduling.fit import Admission, workers_for
from dashboard.scheduling.noise import known_noise, noise_of
from dashboard.scheduling.queue import new_run, plan_for, queue_run
from perfci.investigation.model import FinishedRun, InvestigationKind, Question
from perfci.investigation.questions import next_step
from perfci.metrics import with_parts
from perfci.suite.model import Scenario
from perfci.wire.results import Plan

log = logging.getLogger(__name__)


def open_investigation(
    scope: Scope,
    kind: InvestigationKind,
    first: int,
    last: int,
    alert: Alert | None = None,
    **asked: Any,
) -> None:
    """Investigate the commits at positions `first` to `last`. `asked` adds to the Question."""
    commits = scope.project.commits.filter(position__range=(first, last)).order_by("position")
    shas = list(commits.values_list("sha", flat=True))
    investigation = scope.project.investigations.create(
        **scope.columns,
        kind=kind,
        good=scope.commit_at(first) if first < last else None,
        bad=scope.commit_at(last),
        question_json=as_json(_question_of(scope, kind, shas, **asked)),
        shas=shas,
    )
    if alert:
        alert.investigations.add(investigation)
    advance(investigation)


def _question_of(
    scope: Scope, kind: InvestigationKind, shas: list[str], seed: int = 0, **asked: Any
) -> Question:
    """Return a question with all that history knows, which makes the search cheaper."""
    known = noise_of(scope.series, scope.scenario)
    template = scope.template.model_copy(
        update={"seed": seed, "scenario": _with_resolvable_effects(scope), **known}
    )
    levels = _levels(scope, shas)
    return Question(kind=kind, template=template, levels=levels, stand_in=_stand_in(scope), **asked)


def _with_resolvable_effects(scope: Scope) -> Scenario:
    """Return the scenario with each min_effect_pct raised to what its testbed can resolve."""
    scenario = scope.scenario
    asked = {metric: scenario.min_effect_pct_of(metric) for metric in scope.judged_metrics}
    resolved = asked | {
        series.metric: history.resolution_pct
        for series, history in scope.histories(Series.Role.SUBJECT).items()
    }
    if resolved == asked:
        return scenario
    given = scenario.min_effect_pct
    others = given if isinstance(given, dict) else {"default": given} if given else {}
    raised = {metric: pct for metric, pct in resolved.items() if pct > asked[metric]}
    return scenario.model_copy(update={"min_effect_pct": others | raised})


def _levels(scope: Scope, shas: list[str]) -> dict[str, dict[str, float]]:
    subjects = scope.series.filter(
        role=Series.Role.SUBJECT, metric__in=with_parts(scope.scenario.watch)
    )
    ends = scope.project.commits.filter(sha__in=[shas[0], shas[-1]])
    span = ends.aggregate(first=Min("position"), last=Max("position"))
    points = Point.objects.filter(
        series__in=subjects, commit__position__range=(span["first"], span["last"])
    )
    levels: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for sha, metric, value in points.values_list("commit__sha", "series__metric", "value"):
        levels[sha][metric] = value
    return dict(levels)


def _stand_in(scope: Scope) -> Plan | None:
    """Return the plan of the scenario's simulated stand-in, if a worker could run it."""
    project = scope.project
    simulated = project.suite.stand_in_for(scope.scenario) if scope.is_current else None
    tip = project.tip()
    if simulated is None or tip is None:
        return None
    plan = plan_for(project, simulated, "compare", tip.sha, **known_noise(project, simulated))
    run = new_run(plan, tip, priority=Priority.INVESTIGATION)
    takers, _ = workers_for(run, list(Worker.present()), Admission.now())
    return plan if takers else None


def advance(investigation: Investigation) -> None:
    """Publish new findings, and queue the next runs. The caller holds the project's lock.

    If no run has ended since the last call, nothing changes.
    """
    if investigation.state != Investigation.State.OPEN:
        return
    ended = list(investigation.runs.exclude(state__in=Run.UNFINISHED))
    finished = [FinishedRun(run.plan, run.result) for run in ended]
    step = next_step(investigation.question, investigation.shas, finished)
    new_findings = step.findings[len(investigation.findings_json) :]
    investigation.take_step(step)
    log.info("investigation %d: %s", investigation.pk, step.note or investigation.state)
    for finding in new_findings:
        publish(investigation, finding)
    for plan in step.plans:
        if not investigation.runs_of(plan).exists():
            _queue(investigation, plan)


def _queue(investigation: Investigation, plan: Plan) -> None:
    """A stand-in's plan may go to any worker. Other plans need the suspicion's testbed."""
    is_original = plan.scenario.name == investigation.question.template.scenario.name
    run = queue_run(
        investigation.project,
        plan,
        trigger=Run.Trigger.INVESTIGATION,
        priority=Priority.INVESTIGATION,
        testbed=investigation.testbed if is_original else None,
        investigation=investigation,
    )
    if is_original:
        # The frozen plan may hold a scenario's name from before a rename.
        Run.objects.filter(pk=run.pk).update(scenario=investigation.scenario)


def retry_unresolved() -> None:
    due = Investigation.objects.filter(retry_at__lte=timezone.now(), project__paused_at=None)

    def retry_if_still_due(investigation: Investigation) -> None:
        with investigation.project.locked():
            if due.filter(pk=investigation.pk).exists():
                _retry(investigation)

    for_each_isolated(list(due.select_related("project").order_by("retry_at")), retry_if_still_due)


def _retry(investigation: Investigation) -> None:
    scope = Scope.of_investigation(investigation)
    searches = scope.investigations.filter(kind=Investigation.Kind.REGRESSION)
    if searches.filter(state=Investigation.State.OPEN).exists():
        # The open search may answer this one too.
        return
    if investigation.scenario not in scope.project.suite.scenarios:
        investigation.shelve()
    elif any(end and end.position is None for end in (investigation.good, investigation.bad)):
        investigation.give_up("Its commits were forced off the branch.")
    elif alert := _alert_within(investigation):
        investigation.give_up(f"Alert {alert.pk} has since been raised within its range.")
    else:
        # Use the current thresholds, since the search's note may have advised raising them.
        suspected_pct = investigation.question.suspected_pct
        question = _question_of(
            scope,
            "regression",
            investigation.shas,
            investigation.tries,
            suspected_pct=suspected_pct,
        )
        investigation.reopen(question)
        advance(investigation)


def _alert_within(investigation: Investigation) -> Alert | None:
    return investigation.project.alerts.filter(
        kind=Alert.Kind.REGRESSION,
        bad__sha__in=investigation.shas[1:],
        opened_at__gt=investigation.opened_at,
        investigations__scenario=investigation.scenario,
        investigations__testbed=investigation.testbed_id,
    ).first()
