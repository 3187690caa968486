"""Drive `next_step` with the queue, as the command line drives it with a loop."""

import logging
from typing import Any

from dashboard.alerts.findings import publish
from dashboard.alerts.scope import Scope
from dashboard.models import Alert, Investigation, Priority, Run
from dashboard.models.fields import as_json
from dashboard.scheduling.noise import noise_of
from dashboard.scheduling.queue import queue_run
from perfci.investigation import FinishedRun, Question, next_step
from perfci.investigation.model import Kind

log = logging.getLogger(__name__)


def open_investigation(
    scope: Scope, kind: Kind, first: int, last: int, alert: Alert | None = None, **asked: Any
) -> None:
    """Of the commits at positions `first` to `last`. `asked` sets more of its Question."""
    commits = scope.project.commits.filter(position__range=(first, last)).order_by("position")
    template = scope.template.model_copy(update=noise_of(scope.series, scope.scenario))
    investigation = scope.project.investigations.create(
        **scope.columns,
        kind=kind,
        good=scope.commit_at(first) if first < last else None,
        bad=scope.commit_at(last),
        question_json=as_json(Question(kind=kind, template=template, **asked)),
        shas=list(commits.values_list("sha", flat=True)),
    )
    if alert:
        alert.investigations.add(investigation)
    advance(investigation)


def advance(investigation: Investigation) -> None:
    """Call it holding the project's lock. With no run ended since, it changes nothing."""
    if investigation.state != Investigation.State.OPEN:
        return
    ended = list(investigation.runs.exclude(state__in=Run.UNFINISHED))
    finished = [FinishedRun(run.plan, run.result) for run in ended]
    step = next_step(investigation.question, investigation.shas, finished)
    news = step.findings[len(investigation.findings_json) :]
    investigation.take_step(step)
    log.info("investigation %d: %s", investigation.pk, step.note or investigation.state)
    for finding in news:
        publish(investigation, finding)
    for plan in step.plans:
        run = queue_run(
            investigation.project,
            plan,
            trigger=Run.Trigger.INVESTIGATION,
            priority=Priority.INVESTIGATION,
            key=investigation.key_of(plan),
            testbed=investigation.testbed,
            investigation=investigation,
        )
        # Its frozen plan may still hold a name that the suite has changed since.
        Run.objects.filter(pk=run.pk).update(scenario=investigation.scenario)
