import pytest

from dashboard.imports.exporting import exported
from dashboard.models import Point, Series, Testbed
from dashboard.scheduling.queue import plan_for, queue_run
from perfci.errors import BadInput
from perfci.formats import export
from tests.support.stored import stored_project


def table(*rows, header="commit,ttft_mean_ms"):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)])


def everything():
    return list(Point.objects.order_by("pk").values()), list(Series.objects.order_by("pk").values())


def test_points_follow_the_branch_however_commits_are_named(take, shas, repository):
    repository.git("tag", "v1", shas[1])
    take(table((shas[2][:8].upper(), 30), ("v1", 20), (shas[0], 10)))
    assert [point.value for point in Series.objects.get().on_branch()] == [10, 20, 30]


def test_importing_twice_changes_nothing(take, shas):
    text = table((shas[0], 10), (shas[0], 10), (shas[0], 40), (shas[1], 12))
    assert take(text).added == 2
    before = everything()
    again = take(text)
    assert (again.added, again.changed, again.unchanged) == (0, 0, 2)
    assert everything() == before


def test_another_run_of_a_commit_is_another_round_unless_it_replaces(take, shas):
    for ttft_ms, failed_pct in [(10, 0), (14, 0), (90, 6), (14, 0)]:
        take(table((shas[0], ttft_ms, failed_pct), header="commit,ttft_mean_ms,error_rate_pct"))
    points = Point.objects.order_by("-series__metric")
    assert list(points.values_list("value", "rounds")) == [(14, [10, 14, 90]), (0, [0, 0, 6])]
    assert take(table((shas[0], 11)), replace=True).changed == 1
    assert (points[0].value, points[0].rounds, points[0].low) == (11, [], None)


@pytest.mark.parametrize(
    ("commit", "message"),
    [("f" * 40, "unknown revision"), ("", "which commit"), ("--all", "not a revision")],
)
def test_one_bad_row_imports_nothing(take, shas, commit, message):
    with pytest.raises(BadInput, match=rf"given.csv, line 3: .*{message}"):
        take(table((shas[0], 10), (commit, 11)))
    assert everything() == ([], [])


def test_a_fault_while_storing_leaves_nothing(take, shas, monkeypatch):
    monkeypatch.setattr("dashboard.imports.points._point", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        take(table((shas[0], 10)))
    assert everything() == ([], [])


def test_a_commit_off_the_branch_is_kept_and_said_to_be(take, repository):
    repository.git("switch", "-qc", "topic")
    sha = repository.commit()
    assert sha[:7] in take(table((sha, 10))).notes[0]
    assert Point.objects.get().commit.position is None


def test_a_reference_gives_an_overhead(take, shas):
    header = "commit,ttft_mean_ms,output_tokens_per_s"
    take(table((shas[0], 110, 950), header=header))
    take(table((shas[0], 100, 1000), header=header), role="reference")
    overheads = Point.objects.filter(series__role="overhead").values_list("series__metric", "value")
    assert dict(overheads) == pytest.approx({"ttft_mean_ms": 10, "output_tokens_per_s": 5})


@pytest.fixture
def measured(project, take, shas):
    """A worker's point, beside imported ones."""
    take(table((shas[0], 10), (shas[0], 12), (shas[1], 13)), scenario="=chat")
    take(table((shas[0], 20)), scenario="=chat", role="reference")
    plan = plan_for(project, project.suite.scenarios["chat"], "track", shas[0])
    queue_run(project, plan, trigger="push", priority=0)
    series = project.series.create(
        **{"scenario": "chat", "fingerprint": "0f", "metric": "ttft_mean_ms", "role": "subject"},
        testbed=Testbed.objects.create(name="H100, 8 CPUs"),
        simulated="A toy.",
    )
    run = project.runs.get()
    return series.points.create(commit=run.commit, run=run, value=5.5, rounds=[5, 5.5, 7])


@pytest.mark.parametrize("write", [export.as_json, export.as_csv])
def test_an_export_restores_every_point(project, take, repository, measured, write):
    text = "".join(write(exported(project)))
    points, series = everything()
    assert take(text).unchanged == 5
    assert (everything()[0], Series.objects.count()) == (points, len(series))

    copy = stored_project(repository, name="copy")
    assert take(text, into=copy).added == 5
    fields = [f"series__{name}" for name in ("scenario", "fingerprint", "testbed", "simulated")]
    fields += ["series__role", "series__metric", "commit__sha", "value", "rounds"]
    original, restored = (
        sorted(Point.objects.filter(series__project=each).values_list(*fields))
        for each in (project, copy)
    )
    assert restored == original


def test_what_a_worker_measured_is_never_replaced(project, take, measured):
    take("".join(export.as_csv(exported(project, "chat"))).replace("5.5", "9"), replace=True)
    measured.refresh_from_db()
    assert (measured.value, measured.rounds) == (5.5, [5, 5.5, 7])
