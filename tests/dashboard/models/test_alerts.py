import pytest

from dashboard.models import Project, User
from perfci.errors import BadInput


@pytest.fixture
def alert(db):
    project = Project.objects.create(name="toy", suite_json={})
    return project.alerts.create(kind="regression", bad=project.commits.create(sha="a" * 40))


def test_triage_leaves_a_history_of_who_did_what(alert):
    user = User.objects.create(username="maintainer")

    alert.acknowledge(user, "looking")
    alert.acknowledge(user)
    alert.mark_false_alarm(user)
    alert.reopen()

    assert alert.state == "open"
    assert [(each.event, each.user, each.note) for each in alert.history.all()] == [
        ("acknowledged", user, "looking"),
        ("marked a false alarm", user, ""),
        ("reopened", None, ""),
    ]


def test_a_resolved_alert_stays_resolved(alert):
    alert.resolve(alert.bad)
    alert.resolve(None)

    with pytest.raises(BadInput, match="is resolved"):
        alert.accept()
    assert (alert.state, alert.resolved_by, alert.history.count()) == ("resolved", alert.bad, 1)
