"""A step in imported history that still stands is one unconfirmed alert."""

from collections.abc import Sequence
from datetime import timedelta

from django.utils import timezone

from dashboard.alerts.scope import Ground
from dashboard.imports.grounds import ground_of
from dashboard.imports.steps import Step, worse_steps
from dashboard.models import Alert, Investigation, Project
from dashboard.models.fields import as_json
from perfci.investigation import Question

# A history that is imported a file at a time must not mail each of its old steps.
_OLD = timedelta(days=14)
_QUIET_FOR = timedelta(days=1)


def update_alerts(project: Project, grounds: Sequence[Ground]) -> list[Alert]:
    """Call it holding the project's lock, once change points are stored. Returns the new alerts."""
    known = list(project.alerts.filter(kind=Alert.Kind.UNCONFIRMED).select_related("good", "bad"))
    told_lately = any(timezone.now() - alert.opened_at < _QUIET_FOR for alert in known)
    opened = []
    for ground in grounds:
        own = set(project.alerts.filter(investigations__in=ground.investigations))
        for step in worse_steps(ground):
            alert = next((each for each in known if _is_about(each, step, each in own)), None)
            if step.recovered_at is not None:
                if alert and alert in own:
                    _resolve_if_recovered(alert)
                continue
            if alert is None:
                alert = _create(ground, step)
                known.append(alert)
                opened.append(alert)
            if alert not in own:
                own.add(alert)
                alert.investigations.add(_investigation(ground, step))
    opened.sort(key=lambda alert: alert.bad.position or 0)
    for alert in opened:
        is_old = timezone.now() - alert.bad.committed_at > _OLD
        if alert is opened[-1] and not (is_old and told_lately):
            alert.announce()
        else:
            alert.history.create(event="opened", note="Not mailed: an earlier step of its history.")
    return opened


def _is_about(alert: Alert, step: Step, is_of_its_series: bool) -> bool:
    bad, good = alert.bad.position, alert.good.position if alert.good else None
    if bad is None or good is None:
        return False
    # Scenarios that are measured at different commits give different ranges for one fault.
    overlaps = good < step.bad and step.good < bad
    return overlaps or (is_of_its_series and bad in step.near)


def _create(ground: Ground, step: Step) -> Alert:
    bad = ground.commit_at(step.bad)
    return ground.project.alerts.create(
        kind=Alert.Kind.UNCONFIRMED,
        good=ground.commit_at(step.good),
        bad=bad,
        culprit=bad if step.bad - step.good == 1 else None,
        summary=step.words,
    )


def _investigation(ground: Ground, step: Step) -> Investigation:
    """It ties the alert to its series. With no closing time, it never counts against health."""
    return ground.project.investigations.create(
        **ground.columns,
        kind=Investigation.Kind.REGRESSION,
        state=Investigation.State.UNRESOLVED,
        good=ground.commit_at(step.good),
        bad=ground.commit_at(step.bad),
        question_json=as_json(Question(kind="regression", template=ground.template)),
        note=f"Imported history shows {step.words}. No worker can rerun it.",
    )


def _resolve_if_recovered(alert: Alert) -> None:
    """Only once every metric of every scenario that showed it has recovered."""
    if alert.resolved_at:
        return
    grounds = [
        ground_of(alert.project, each.scenario, each.fingerprint, each.testbed)
        for each in alert.investigations.all()
    ]
    steps = [step for ground in grounds for step in worse_steps(ground)]
    ends = [step.recovered_at for step in steps if _is_about(alert, step, True)]
    if ends and None not in ends:
        alert.resolve(grounds[0].commit_at(max(filter(None, ends))), "Imported history recovered.")
