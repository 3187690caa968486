"""A regression that was accepted in its pull request is not mailed when it lands."""

from django.db.models import Q

from dashboard.models import Alert


def acceptance_of(alert: Alert) -> str | None:
    """Say who accepted it and where, if that covers every scenario in the alert."""
    if alert.culprit is None and alert.kind != Alert.Kind.BUDGET:
        return None
    sha = alert.bad.sha
    moved = set(alert.confirming_runs.values_list("scenario", flat=True))
    for pull in alert.project.pull_requests.filter(Q(merged_sha=sha) | Q(head_sha=sha)):
        check = pull.head_check()
        if check and moved and moved <= set(check.accepted_scenarios):
            return f"{check.accepted_by} accepted it in pull request #{pull.number}."
    return None
