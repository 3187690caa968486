"""Each step or creep in imported history that has not recovered is one unconfirmed alert.

History is judged outside the project's lock, since a long one takes seconds.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from functools import cache, partial

from django.utils import timezone

from dashboard.alerts.scope import Scope
from dashboard.alerts.suspicions import review
from dashboard.imports.points import Destination
from dashboard.models import Alert, Investigation, Outbox, Project, Series, Testbed
from dashboard.models.fields import as_json
from perfci.analysis.history import Movement, SeriesHistory
from perfci.formats.placing import IMPORTED
from perfci.investigation.model import Question
from perfci.metrics import METRICS
from perfci.suite.model import DEFAULT_WATCH, Scenario
from perfci.wire.results import Plan
from perfci.wording.phrases import difference_phrase, figure_text

# A history that is imported a file at a time must not mail each of its old steps.
_OLD = timedelta(days=14)
_QUIET_FOR = timedelta(days=1)
# Files hold whichever metrics their tool gives. Tail latencies are too noisy to judge unconfirmed.
_STEADY = {*DEFAULT_WATCH, *(name for name in METRICS if name.endswith(("_mean_ms", "_p50_ms")))}
_STEADY |= {"requests_per_s"}
# One step's estimated place varies by up to this many points, over time and between metrics.
_DRIFT_POINTS = 2


@dataclass(frozen=True)
class Worsening:
    """A step or a creep. Its commits are given by their positions on the branch."""

    good: int
    bad: int
    # An alert that ends here is about this worsening.
    near: range
    recovered_at: int | None
    # Such as "mean TTFT 12.0% slower".
    words: str
    # Such as "mean TTFT went from 22.40 ms to 20.10 ms". Empty until it has recovered.
    recovery_words: str
    is_creep: bool


_Judged = tuple[Scope, list[Worsening]]


def _judge(project: Project, destination: Destination) -> _Judged:
    """Store the change points of a destination's history, and find where it got worse."""
    scope = _scope_of(project, destination)
    review(scope, None)
    # A restored export of a worker's series gets no unconfirmed alerts: workers can rerun it.
    return scope, _worsenings_of(scope) if destination.fingerprint == IMPORTED else []


def _evidence_for(
    alert: Alert, judge: Callable[[Destination], _Judged]
) -> dict[int, list[Worsening]]:
    """Return the worsenings that the alert is about, by the id of each scenario's investigation."""
    return {
        each.pk: [one for one in judge(_destination_of(each))[1] if _is_about(alert, one)]
        for each in alert.investigations.select_related("testbed")
    }


def _scope_of(project: Project, destination: Destination) -> Scope:
    """Use the thresholds of the suite's scenario of that name, if any. The plan is never run."""
    name, testbed = destination.scenario, Testbed.objects.get(name=destination.testbed)
    subjects = project.series.filter(**destination.filters, role=Series.Role.SUBJECT)
    present = set(subjects.values_list("metric", flat=True))
    known = project.suite.scenarios.get(name)
    watched = set(known.watch) if known else set()
    watch = (present & watched) or (present & _STEADY) or present
    scenario = (known or Scenario(name=name, subject=IMPORTED)).model_copy(
        update={"watch": tuple(metric for metric in METRICS if metric in watch) or DEFAULT_WATCH}
    )
    template = Plan(kind="compare", repo=None, scenario=scenario, targets={}, head="")
    return Scope(project, destination.fingerprint, testbed, template, is_current=False)


def review_imported(
    project: Project, destinations: Iterable[Destination], *, is_correction: bool
) -> list[Alert]:
    """Store change points, and open and resolve alerts. Return the new ones.

    After a correction, an alert that history no longer supports is closed.
    """
    judge, destinations = cache(partial(_judge, project)), list(destinations)
    judged = [judge(each) for each in destinations]
    evidence = {alert: _evidence_for(alert, judge) for alert in _alerts_on(project, destinations)}
    with project.locked():
        for alert, found in evidence.items():
            _update_alert(alert, [one for own in found.values() for one in own], is_correction)
        return _open_alerts(project, judged)


def withdraw_unfounded_alerts(project: Project, destinations: list[Destination]) -> list[int]:
    """Delete the alerts that history no longer supports in any scenario, and return their ids."""
    judge, withdrawn = cache(partial(_judge, project)), []
    for alert in _alerts_on(project, destinations):
        evidence = _evidence_for(alert, judge)
        with project.locked():
            unfounded = [pk for pk, found in evidence.items() if not found]
            project.investigations.filter(pk__in=unfounded).delete()
            if len(unfounded) == len(evidence):
                withdrawn.append(alert.pk)
                Outbox.about_alert(alert.pk).filter(project=project).delete()
                alert.delete()
    return withdrawn


def _alerts_on(project: Project, destinations: list[Destination]) -> list[Alert]:
    alerts = project.alerts.filter(kind=Alert.Kind.UNCONFIRMED).select_related("good", "bad")
    return [
        alert
        for alert in alerts.prefetch_related("investigations__testbed").order_by("pk")
        if any(_destination_of(each) in destinations for each in alert.investigations.all())
    ]


def _destination_of(investigation: Investigation) -> Destination:
    testbed = investigation.testbed.name
    return Destination(investigation.scenario, investigation.fingerprint, testbed)


def _update_alert(alert: Alert, evidence: list[Worsening], is_correction: bool) -> None:
    """Update the alert. It resolves only once every metric in every scenario has recovered."""
    lasting = [each for each in evidence if each.recovered_at is None]
    if lasting and lasting[0].is_creep:
        _widen_to_creep(alert, lasting[0])
    if lasting and is_correction:
        Alert.objects.filter(pk=alert.pk).update(summary=lasting[0].words)
        if alert.state == Alert.State.RESOLVED:
            alert.relapse("Imported history was corrected, and still shows it.")
    elif evidence and not lasting:
        last = max(evidence, key=lambda each: each.recovered_at or 0)
        fix = alert.project.commits.get(position=last.recovered_at)
        alert.resolve(fix, f"In imported history, {last.recovery_words}.")
    elif not evidence and is_correction:
        alert.resolve(None, "The imported figures that showed it were replaced.")


def _widen_to_creep(alert: Alert, creep: Worsening) -> None:
    """Widen the alert to the creep, which grows as history arrives and may start as a step."""
    good, bad = (alert.project.commits.get(position=at) for at in (creep.good, creep.bad))
    is_spanned = alert.project.alerts.filter(kind=alert.kind, good=good, bad=bad).exists()
    if not (is_spanned or alert.measured_culprit_id or alert.resolved_at):
        row = Alert.objects.filter(pk=alert.pk)
        row.update(good=good, bad=bad, culprit=None, summary=creep.words)


def _open_alerts(project: Project, judged: list[_Judged]) -> list[Alert]:
    known = list(project.alerts.filter(kind=Alert.Kind.UNCONFIRMED).select_related("good", "bad"))
    has_recent_alert = any(timezone.now() - alert.opened_at < _QUIET_FOR for alert in known)
    opened = []
    for scope, worsenings in judged:
        lasting = [each for each in worsenings if each.recovered_at is None]
        if not lasting:
            continue
        own = set(project.alerts.filter(investigations__in=scope.investigations))
        for worsening in lasting:
            alert = next((each for each in known if _is_about(each, worsening, each in own)), None)
            if alert is None:
                alert = _create(scope, worsening)
                known.append(alert)
                opened.append(alert)
            if alert not in own:
                own.add(alert)
                alert.investigations.add(_investigation(scope, worsening))
    opened.sort(key=lambda alert: alert.bad.position or 0)
    for alert in opened:
        is_old = timezone.now() - alert.bad.committed_at > _OLD
        if alert is opened[-1] and not (is_old and has_recent_alert):
            alert.announce()
        else:
            alert.history.create(event="opened", note="Not mailed: an earlier step of its history.")
    return opened


def _is_about(alert: Alert, worsening: Worsening, is_of_its_series: bool = True) -> bool:
    # The step stays where it was measured, whichever commit a person has blamed since.
    measured = alert.measured_culprit
    bad = (measured or alert.bad).position
    if bad is None or alert.good is None:
        return False
    good = bad - 1 if measured else alert.good.position
    # Scenarios that are measured at different commits give different ranges for one fault.
    overlaps = good is not None and good < worsening.bad and worsening.good < bad
    is_blamed = alert.bad.position == worsening.bad
    return overlaps or is_blamed or (is_of_its_series and bad in worsening.near)


def _create(scope: Scope, worsening: Worsening) -> Alert:
    bad = scope.commit_at(worsening.bad)
    return scope.project.alerts.create(
        kind=Alert.Kind.UNCONFIRMED,
        good=scope.commit_at(worsening.good),
        bad=bad,
        culprit=bad if worsening.bad - worsening.good == 1 else None,
        summary=worsening.words,
    )


def _investigation(scope: Scope, worsening: Worsening) -> Investigation:
    """Create the row that ties an alert to its series.

    It has no closing time, so it never counts against the project's health.
    """
    return scope.project.investigations.create(
        **scope.columns,
        kind=Investigation.Kind.REGRESSION,
        state=Investigation.State.UNRESOLVED,
        good=scope.commit_at(worsening.good),
        bad=scope.commit_at(worsening.bad),
        question_json=as_json(Question(kind="regression", template=scope.template)),
        note=f"Imported history shows {worsening.words}. No worker can rerun it.",
    )


def _worsenings_of(scope: Scope) -> list[Worsening]:
    histories = scope.histories(Series.Role.SUBJECT).values()
    found = [
        _worsening(history, movement, recovered_at)
        for history in sorted(histories, key=lambda each: list(METRICS).index(each.metric.name))
        for movement, recovered_at in history.lasting_worsenings()
    ]
    # What is a creep in one metric may look like steps in another.
    creeps = [each for each in found if each.is_creep]
    return creeps + [
        step for step in found if not any(each.good < step.bad <= each.bad for each in creeps)
    ]


def _worsening(history: SeriesHistory, movement: Movement, recovered_at: int | None) -> Worsening:
    metric, is_creep = history.metric, movement.kind == "creep"
    index = history.commits.index(movement.bad)
    near = history.commits[max(0, index - _DRIFT_POINTS) : index + _DRIFT_POINTS + 1]
    change = difference_phrase(metric.name, movement.before, movement.after, history.offset)
    recovery_words = ""
    if recovered_at is not None:
        levels = (movement.after, history.levels[recovered_at])
        worst, best = (figure_text(metric.name, level) for level in levels)
        recovery_words = f"{metric.label} went from {worst} to {best}"
    return Worsening(
        good=movement.good,
        bad=movement.bad,
        near=range(near[0], near[-1] + 1),
        recovered_at=recovered_at,
        words=f"{metric.label} {'gradually ' if is_creep else ''}{change}",
        recovery_words=recovery_words,
        is_creep=is_creep,
    )
