import pytest
from django.db import Error, connection

from dashboard.models import Point
from dashboard.pipeline import run_ended
from dashboard.scheduling.tracking import track
from tests.support.scripted_worker import ScriptedWorker


def tpot_series(project, role):
    return project.series.get(metric="tpot_p50_ms", role=role)


def test_points_that_arrive_in_any_order_stand_in_commit_order(watched):
    watched.commit(1.1, 1.1, 1.1, reference=1)
    watched.add()

    watched.track(2, 0, 1)

    points = list(tpot_series(watched.project, "subject").on_branch())
    assert [point.commit.sha for point in points] == watched.commits
    assert points[0].value == pytest.approx(22, rel=0.01)
    assert len(points[0].rounds) == 3
    assert points[0].low <= points[0].value <= points[0].high


def test_overhead_is_positive_when_the_subject_is_worse_whichever_way_the_metric_goes(watched):
    watched.commit(1.25)
    watched.add()

    watched.track()

    overheads = Point.objects.filter(series__role="overhead")
    assert overheads.get(series__metric="tpot_p50_ms").value == pytest.approx(25, abs=1)
    assert overheads.get(series__metric="output_tokens_per_s").value == pytest.approx(20, abs=1)


def test_only_track_runs_that_measured_make_points(watched):
    watched.commit(1)
    watched.commit(1, broken=True)
    watched.commit(1.3)
    watched.add()

    plans = watched.track()

    assert {plan.kind for plan in plans} == {"track", "compare", "profile"}
    assert set(Point.objects.values_list("commit__position", "run__kind")) == {
        (0, "track"),
        (2, "track"),
    }


def test_different_testbeds_never_share_a_series(watched):
    watched.commit(1, 2)
    watched.add()
    watched.track(0)
    watched.worker = ScriptedWorker(cpu="another")

    assert [plan.kind for plan in watched.track(1)] == ["track"]
    assert watched.project.series.filter(metric="tpot_p50_ms", role="subject").count() == 2


@pytest.mark.slow
def test_change_points_are_stored_as_results_arrive(watched):
    watched.commit(*[1] * 8, *[0.8] * 8)
    watched.add("rounds = 1")

    watched.track()

    assert tpot_series(watched.project, "subject").change_points == [watched.commits[8]]
    assert tpot_series(watched.project, "reference").change_points == []


def test_a_fault_in_following_up_costs_no_result_or_point_and_is_made_good(watched, monkeypatch):
    watched.commit(1)
    watched.add()
    with monkeypatch.context() as patch:
        patch.setattr(run_ended, "review", lambda *_: 1 / 0)
        track(watched.project, "main")
        watched.worker.drain()
    assert watched.project.runs.get().state == "done"
    assert tpot_series(watched.project, "subject").points.count() == 1
    assert "ZeroDivisionError" in watched.project.runs.get().follow_up_error

    run_ended.follow_up_leftovers()

    run = watched.project.runs.get()
    assert (run.needs_follow_up, run.follow_up_error) == (False, None)


def test_a_result_that_is_lost_with_the_database_does_not_pass_for_stored(
    transactional_db, watched, monkeypatch
):
    def lose_the_database(*_):
        connection.connection.close()
        Point.objects.count()

    watched.commit(1)
    watched.add()
    track(watched.project, "main")
    held = watched.worker.claim()
    with monkeypatch.context() as patch:
        patch.setattr(run_ended, "review", lose_the_database)
        with pytest.raises(Error):
            watched.worker.carry_out(held)

    watched.worker.carry_out(held)

    assert watched.project.runs.get().state == "done"
