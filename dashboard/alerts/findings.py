"""A finding opens an alert, joins one, or resolves one."""

from django.db.models import Q

from dashboard.models import Alert, Commit, Investigation, Project
from dashboard.models.fields import as_json
from dashboard.scheduling.commits import commit_of
from dashboard.scheduling.forced_pushes import MAX_COMMITS_SEARCHED, is_rewritten_as, successor_of
from perfci.analysis.verdicts import seems_over_budget
from perfci.investigation.model import Finding
from perfci.wording.headlines import verdict_summary


def publish(investigation: Investigation, finding: Finding) -> None:
    project = investigation.project
    if finding.kind == "recovery":
        for alert in investigation.alerts.all():
            if not unrecovered_places(alert):
                alert.resolve(commit_of(project, finding.bad), " ".join(finding.notes))
    elif bad := _on_branch(commit_of(project, finding.bad)):
        _open_or_join_alert(investigation, finding, bad)


def unrecovered_places(alert: Alert) -> set[tuple[str, int]]:
    """Return each watched (scenario, testbed id) where the alert is confirmed and not recovered."""
    scenarios = alert.project.suite.scenarios
    confirmed, recovered = set(), set()
    investigations = alert.investigations.defer("question_json", "shas", "findings_json")
    for each in investigations.select_related("bad").order_by("id"):
        scenario = scenarios.get(each.scenario)
        if scenario is None or (each.kind == "budget" and scenario.max_overhead_pct is None):
            continue
        if each.kind != Investigation.Kind.RECOVERY:
            confirmed.add((each.scenario, each.testbed_id))
            if alert.resolved_at is None:
                # The alert was confirmed again, so an earlier recovery no longer counts.
                recovered.discard((each.scenario, each.testbed_id))
        elif each.state == Investigation.State.CONFIRMED and _is_still_fixed(each, alert):
            recovered.add((each.scenario, each.testbed_id))
    return confirmed - recovered


def _is_still_fixed(recovery: Investigation, alert: Alert) -> bool:
    """Tell whether the fix still follows the culprit. A forced push can drop or reorder them."""
    culprit, fix = alert.bad.position, recovery.bad.position
    return culprit is None or (fix is not None and fix >= culprit)


def resolve_outdated(project: Project) -> None:
    """Close the alerts that a suite edit made obsolete."""
    for alert in project.alerts.filter(resolved_at=None).exclude(kind=Alert.Kind.UNCONFIRMED):
        if alert.investigations.exists() and not unrecovered_places(alert):
            alert.resolve(None, "The suite no longer has its scenario or its budget.")
        elif alert.kind == Alert.Kind.BUDGET and _is_now_allowed(alert):
            alert.resolve(None, "The suite's budget has been raised, and now allows it.")


def _is_now_allowed(breach: Alert) -> bool:
    """Tell whether every confirmed, unrecovered overhead lies within the current budget."""
    scenarios, places = breach.project.suite.scenarios, unrecovered_places(breach)
    over = [
        seems_over_budget(scenarios[run.scenario], run.verdict)
        for run in breach.confirming_runs
        if run.verdict and (run.scenario, run.testbed_id) in places
    ]
    return bool(over) and not any(over)


def _on_branch(commit: Commit) -> Commit | None:
    """Return the commit or, if the branch was rewritten during the runs, its replacement."""
    if commit.position is not None:
        return commit
    return successor_of(commit, list(commit.project.branch()[:MAX_COMMITS_SEARCHED]))


def _open_or_join_alert(investigation: Investigation, finding: Finding, bad: Commit) -> None:
    project = investigation.project
    confirming = investigation.runs_of(finding.plan).get()
    good = commit_of(project, finding.good) if finding.good else None
    if finding.culprit:
        good = commit_of(project, bad.parent)
    known = _alert_that_covers(project, finding, good, bad)
    if known is None and finding.culprit:
        known = _alert_of_rewritten_culprit(investigation, bad)
        if known:
            known.move_to(bad)
    was_accepted = known and known.state == Alert.State.ACCEPTED and acceptance_of(known)
    alert = known or project.alerts.create(
        kind=finding.kind,
        good=good,
        bad=bad,
        culprit=bad if finding.culprit else None,
        first_measurable=finding.first_measurable,
        summary=verdict_summary(finding.plan, finding.verdict),
        finding_json=as_json(finding),
        run=confirming,
    )
    alert.investigations.add(investigation)
    alert.evidence.add(confirming)
    if finding.profile_plan:
        alert.evidence.add(investigation.runs_of(finding.profile_plan).get())
    if finding.culprit and not alert.culprit and good:
        alert.narrow_to(bad, good)
    listed = {(cause.kind, cause.function) for cause in alert.causes}
    alert.causes_json += [as_json(c) for c in finding.causes if (c.kind, c.function) not in listed]
    if finding.package and not alert.package:
        alert.package, alert.package_before = finding.package, finding.package_before or ""
    alert.save(update_fields=["causes_json", "package", "package_before"])
    if known is None:
        alert.announce()
        if alert.kind == Alert.Kind.BUDGET:
            _inherit_assignee(alert, investigation.scenario)
    elif alert.state == Alert.State.RESOLVED and unrecovered_places(alert):
        _reopen(alert, investigation)
    elif was_accepted and not alert.resolved_at and not acceptance_of(alert):
        alert.withdraw_acceptance(
            f"What its pull request accepted leaves out {investigation.scenario}."
        )


def _inherit_assignee(breach: Alert, scenario: str) -> None:
    """If a suite edit closed the last breach and no commit fixed it, its assignee carries over."""
    breaches = breach.project.alerts.filter(kind=breach.kind, investigations__scenario=scenario)
    last = breaches.exclude(pk=breach.pk).order_by("pk").last()
    assignee = last.assignee if last and last.resolved_at and not last.resolved_by else None
    if assignee and assignee.is_active:
        breach.assign(None, assignee)


def _reopen(alert: Alert, investigation: Investigation) -> None:
    where = f"{investigation.scenario} on {investigation.testbed.name}"
    note = f"It is now confirmed in {where} too, where the fix has not been shown to help."
    here = alert.investigations_in(investigation.scenario, investigation.testbed_id)
    if alert.resolved_by is None:
        note = f"A suite edit had closed it, and it is now confirmed in {where}."
    elif here.filter(kind=Investigation.Kind.RECOVERY).exists():
        note = f"The branch was rewritten without its fix, and it is confirmed again in {where}."
    alert.relapse(note)


def _alert_of_rewritten_culprit(investigation: Investigation, culprit: Commit) -> Alert | None:
    """Find an alert whose culprit was amended or squashed into this one."""
    off_branch = investigation.project.alerts.filter(
        kind=Alert.Kind.REGRESSION,
        state__in=Alert.ACTIVE,
        culprit__isnull=False,
        bad__position=None,
        investigations__scenario=investigation.scenario,
    )
    return next((each for each in off_branch if is_rewritten_as(each.bad, culprit)), None)


def _alert_that_covers(
    project: Project, finding: Finding, good: Commit | None, bad: Commit
) -> Alert | None:
    alerts = project.alerts.filter(kind=finding.kind).order_by("id")
    if finding.kind == "budget":
        return alerts.filter(bad=bad, resolved_at=None).first()
    for column in ("culprit", "bad", "measured_culprit"):
        if same := alerts.filter(**{column: bad}).first():
            return same
    if good is None or good.position is None:
        return None
    # Scenarios that are measured at different commits give different ranges for one fault.
    ranges = alerts.filter(culprit=None, resolved_at=None)
    return ranges.filter(good__position__lt=bad.position, bad__position__gt=good.position).first()


def acceptance_of(alert: Alert) -> str | None:
    """Say who accepted the alert in a pull request, if they accepted all of its scenarios."""
    if alert.culprit is None and alert.kind != Alert.Kind.BUDGET:
        return None
    sha = alert.bad.sha
    regressed = set(alert.confirming_runs.values_list("scenario", flat=True))
    for pull in alert.project.pull_requests.filter(Q(merged_sha=sha) | Q(head_sha=sha)):
        check = pull.head_check()
        if check and regressed and regressed <= set(check.accepted_scenarios):
            return f"{check.accepted_by} accepted it in pull request #{pull.number}."
    return None
