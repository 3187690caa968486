import random
from datetime import timedelta

import pytest
from django.utils import timezone

from dashboard.models import Outbox, Project, Run
from dashboard.pipeline.alert_news import announce_pending
from dashboard.scheduling.commits import fetch_commits
from dashboard.trends.alerts import series_of

HEADER = "commit,ttft_mean_ms,output_tokens_per_s\n"


@pytest.fixture
def rows(shas):
    def rows(*levels):
        """Each level is a number of commits and how many times slower they are."""
        noise = random.Random(1)
        slowness = [factor for count, factor in levels for _ in range(count)]
        return [
            f"{sha},{100 * by * noise.gauss(1, 0.004)},{900 / by * noise.gauss(1, 0.004)}\n"
            for sha, by in zip(shas, slowness, strict=False)
        ]

    return rows


def mails():
    announce_pending(Project.objects.get())
    return Outbox.objects.count()


def test_a_step_alerts_once_however_many_metrics_and_scenarios_show_it(project, take, rows, shas):
    text = HEADER + "".join(rows((30, 1), (30, 1.3)))
    first = take(text, scenario="chat")
    assert take(text, scenario="chat").alerts == take(text, scenario="other").alerts == ()

    alert = project.alerts.get()
    assert first.alerts == (alert.url,)
    assert (alert.kind, alert.state, alert.culprit.sha) == ("unconfirmed", "open", shas[30])
    assert alert.summary.startswith(("mean TTFT 29.", "mean TTFT 30."))
    assert [series.change_points for series in series_of(alert)] == [[shas[30]]]
    assert (mails(), Run.objects.count()) == (1, 0)


@pytest.mark.parametrize(
    "levels",
    [[(60, 1)], [(30, 1.3), (30, 1)], [(30, 1), (30, 1.012)], [(20, 1), (20, 1.3), (20, 1)]],
    ids=["noise", "a gain", "too small to matter", "fixed long ago"],
)
def test_what_needs_no_one_raises_no_alert(project, take, rows, levels):
    take(HEADER + "".join(rows(*levels)))
    assert (project.alerts.count(), mails()) == (0, 0)


def test_a_gap_in_history_gives_a_range_and_no_culprit(project, take, rows, shas):
    take(HEADER + "".join(rows((30, 1), (30, 1.3))[::2]))
    alert = project.alerts.get()
    assert (alert.good.sha, alert.bad.sha, alert.culprit) == (shas[28], shas[30], None)


def test_only_the_newest_of_several_steps_is_mailed(project, take, rows, shas):
    take(HEADER + "".join(rows((15, 1), (15, 1.3), (15, 1.7), (15, 2.2))))
    assert [alert.bad.sha for alert in project.alerts.order_by("pk")] == shas[15::15]
    assert mails() == 1
    assert shas[45][:7] in Outbox.objects.get().subject


@pytest.mark.slow
def test_results_that_arrive_one_by_one_alert_once_and_resolve(project, take, rows, shas):
    for row in rows((15, 1), (10, 1.3), (10, 1)):
        take(HEADER + row)
    alert = project.alerts.get()
    assert (alert.bad.sha, alert.state, alert.resolved_by.sha) == (shas[15], "resolved", shas[25])


def test_an_old_history_imported_in_parts_mails_once(project, take, rows):
    fetch_commits(project)
    project.commits.update(committed_at=timezone.now() - timedelta(days=200))
    history = rows((15, 1), (15, 1.3), (15, 1.7), (15, 2.2))
    for start in range(0, 60, 15):
        take(HEADER + "".join(history[start : start + 15]))
    assert (project.alerts.count(), mails()) == (3, 1)
