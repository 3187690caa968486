from datetime import timedelta

import pytest

from dashboard.scheduling.tracking import track
from tests.support.scripted_worker import api_client, commit_at_speed
from tests.support.simulated_trials import CAUSE


@pytest.fixture
def alert(site):
    site.measure(1, 1.3, message="Fix <b>*this*</b> for @someone")
    return site.project.alerts.get()


@pytest.mark.slow
def test_it_says_the_commit_the_change_and_the_cause(site, alert):
    page = site.read(alert.get_absolute_url())

    assert f"Regressed at {site.commits[1][:7]}: " in page
    assert "Fix <b>*this*</b> for @someone" in page
    assert f"Cause {CAUSE.headline}" in page
    assert page.count(CAUSE.summary) == 1


@pytest.mark.slow
def test_its_report_is_complete_and_a_commits_title_stays_text(site, alert):
    report = site.viewer.get(f"{alert.get_absolute_url()}report.md").text

    for part in (alert.url, *site.commits, CAUSE.summary, "| median TPOT |", "perfci compare"):
        assert part in report
    assert r"Fix \<b\>\*this\*\</b\>" in report
    assert "@someone" not in report


@pytest.mark.slow
def test_triage_is_kept_with_who_did_what(site, alert):
    url, issue = alert.get_absolute_url(), "https://example.org/issues/1"

    site.maintainer.post(url, {"state": "acknowledged", "note": "On it", "issue_url": issue})
    site.maintainer.post(url, {"note": "Still on it", "issue_url": issue})
    site.maintainer.post(url, {"state": "accepted"})

    alert.refresh_from_db()
    assert (alert.state, alert.issue_url) == ("accepted", issue)
    events = ["opened", "linked", "acknowledged", "noted", "accepted"]
    assert [each.event for each in alert.history.all()] == events
    assert "Acknowledged by maintainer just now On it" in site.read(url)


@pytest.mark.parametrize(
    "fault", [{"state": "resolved"}, {"issue_url": "javascript:alert(1)"}, {"issue_url": "\0"}]
)
@pytest.mark.slow
def test_bad_triage_changes_nothing_and_keeps_the_note(site, alert, fault):
    answer = site.maintainer.post(alert.get_absolute_url(), {"note": "My long note", **fault})

    assert answer.status_code == 400
    assert "My long note" in answer.text
    assert alert.history.count() == 1


@pytest.mark.slow
def test_the_project_keeps_its_own_record(site):
    site.measure(1, 1.3, 1.3, 1.7, 1.7, 2.2)
    false, real, untriaged = site.project.alerts.order_by("pk")
    false.mark_false_alarm()
    real.acknowledge()
    for alert, hours in ((real, 2), (untriaged, 4)):
        alert.opened_at = alert.bad.committed_at + timedelta(hours=hours)
        alert.save(update_fields=["opened_at"])

    page = site.read("/projects/toy/alerts/")

    assert "False-alarm rate 50% 1 of those 2 Time to detection 3 h" in page
    record = api_client().get("/api/v1/projects/toy").json()["record"]
    assert (record["false_alarm_pct"], record["median_detection_s"]) == (50, 3 * 3600)


@pytest.mark.slow
def test_it_shows_each_scenario_with_its_values_before_and_after(site):
    site.worker.noise = type(site.worker.noise)(1e-6)
    site.measure(1, 1.3, scenario="workload = { concurrency = [2, 4] }")

    url = site.project.alerts.get().get_absolute_url()
    page, report = site.read(url), site.read(f"{url}report.md")

    assert page.count("median TPOT 20.00 ms 26.00 ms 30.0% slower") == 2
    assert report.count("| median TPOT | 20.00 ms | 26.00 ms | 30.0% slower |") == 2
    for name in ("chat-c2", "chat-c4"):
        assert f"### {name}" in report


@pytest.mark.slow
def test_an_accepted_alert_shows_its_fix(site, alert):
    alert.accept()
    fix = commit_at_speed(site.repository, 1, message="Undo it")
    track(site.project, fix)
    site.worker.drain()

    assert f"Fixed just now by {fix[:7]} Undo it" in site.read(alert.get_absolute_url())
    assert f"Fixed by {fix[:7]}" in site.read("/alerts/")


@pytest.mark.slow
def test_a_note_sent_after_the_session_ended_is_shown_and_not_saved(site, alert):
    for url in (alert.get_absolute_url(), "/alerts/999/"):
        answer = site.visitor.post(url, {"note": "My <long> note"})

        assert answer.status_code == 403
        assert "Your session has ended" in answer.text
        assert "My &lt;long&gt; note" in answer.text
    assert alert.history.count() == 1
