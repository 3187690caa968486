import csv
import io
import random
import re
from datetime import UTC, datetime
from html import unescape

import pytest

from dashboard.models import Commit, Point, Project, Run, Series, Testbed
from dashboard.models.fields import as_json
from dashboard.scheduling.queue import plan_for, queue_run
from dashboard.trends.alerts import series_of
from perfci.suite.fingerprint import fingerprint
from perfci.suite.reader import parse_suite
from perfci.wire import results
from tests.dashboard.trends.test_files import spots
from tests.support.scripted_worker import api_client

PAGE, TPOT, GAP = "/projects/toy/", "tpot_p50_ms", "step_gap_ms"
SUITE = """
[project]
name = "toy"
repo = "/nowhere"
[targets.toy]
kind = "command"
command = "serve {port}"
[scenarios.chat]
subject = "toy"
watch = ["tpot_p50_ms"]
[scenarios.batch]
subject = "toy"
watch = ["tpot_p50_ms"]
"""
DAYS = (1, 2, 2, 9)


def sha(position):
    return str(position + 1) * 40


@pytest.fixture
def project(site):
    """Four commits, on the DAYS of March."""
    suite = parse_suite(SUITE, "perfci.toml", None)
    project = Project.objects.create(name="toy", suite_text=SUITE, suite_json=as_json(suite))
    for position, day in enumerate(DAYS):
        Commit.objects.create(
            project=project,
            sha=sha(position),
            parent=sha(position - 1) if position else "",
            position=position,
            committed_at=datetime(2026, 3, day, 23, 30, tzinfo=UTC),
        )
    return project


def store(project, values, scenario="chat", metric=TPOT, cpu="one", **more):
    series = Series.objects.create(
        project=project,
        scenario=scenario,
        fingerprint=fingerprint(project.suite.scenarios[scenario], project.suite.targets),
        testbed=Testbed.of(results.Testbed(cpu=cpu, cpu_count=1)),
        metric=metric,
        role="subject",
        **more,
    )
    for commit, value in zip(project.commits.order_by("position"), values, strict=False):
        if value is not None:
            Point.objects.create(series=series, commit=commit, value=value)
    return series


def rows(site, query):
    return list(csv.DictReader(io.StringIO(site.viewer.get(f"{PAGE}chart.csv?{query}").text)))


@pytest.mark.parametrize(
    ("query", "positions"),
    [
        ("from=2026-03-02", [1, 2, 3]),
        ("to=2026-03-02", [0, 1, 2]),
        ("from=2026-03-02&to=2026-03-02", [1, 2]),
        ("from=2026-03-09&to=2026-03-02", [1, 2, 3]),
        (f"from=2026/3/2&to={sha(1)[:7]}", [1]),
        ("from=2026-03-04&to=2026-03-05", []),
        ("from=2027-01-01", []),
        ("to=2025-01-01", []),
    ],
)
def test_a_range_may_be_given_by_dates(site, project, query, positions):
    store(project, [20, 20, 20, 20])

    assert [row["commit"] for row in rows(site, query)] == [sha(each) for each in positions]


def test_a_bad_range_is_refused_beside_its_form(site, project):
    store(project, [20])

    answer = site.viewer.get(f"{PAGE}?from=2026-02-30")

    assert answer.status_code == 400
    assert "2026-02-30 is not a date" in answer.text
    assert 'value="2026-02-30"' in answer.text


def test_the_axis_has_dates_and_a_point_its_change_from_the_commit_before(site, project):
    store(project, [20, None, 25, 25])

    assert "2026-03-09" in site.read(f"{PAGE}chart.svg")
    first, second = (told.splitlines()[1:] for told in spots(site, "last=2").values())
    assert first == ["2026-03-02 23:30 UTC", "toy (subject): 25.00 ms (was 20.00 ms: 25.0% slower)"]
    assert second[1].endswith("(was 25.00 ms: the same)")


@pytest.mark.parametrize(
    ("overlay", "column", "names"),
    [
        ("scenarios", "scenario", {"chat", "batch"}),
        ("percentiles", "metric", {TPOT, "tpot_p99_ms"}),
        ("testbeds", "testbed", {"one (1 CPUs), no GPU", "two (1 CPUs), no GPU"}),
    ],
)
def test_an_overlay_differs_in_one_thing(site, project, overlay, column, names):
    chosen = store(project, [20])
    for other in ({"scenario": "batch"}, {"metric": "tpot_p99_ms"}, {"cpu": "two"}):
        store(project, [30], **other)
    store(project, [30], metric="ttft_p99_ms")
    query = f"scenario=chat&testbed={chosen.testbed_id}&overlay={overlay}"

    assert sorted(row[column] for row in rows(site, query)) == sorted(names)
    assert len(spots(site, query).popitem()[1].splitlines()[2:]) == 2


def test_an_overlay_says_which_of_its_lines_is_simulated(site, project):
    store(project, [20])
    store(project, [30], "batch", simulated="a timer")

    chart = site.read(f"{PAGE}chart.svg?scenario=chat&overlay=scenarios")

    assert "simulated: batch" in chart
    assert "simulated: chat" not in chart
    assert "Simulated: a timer" in chart


def test_the_grid_tells_what_moved_from_what_is_small_or_noise(site, project):
    store(project, [20, 21, 22, 23])
    store(project, [4.2, 4.2, 6.3, 6.3], metric=GAP)
    store(project, [90, 90, 90, 90.9], metric="gpu_util_mean_pct")
    for position in range(len(DAYS), 40):
        project.commits.create(sha=f"{position:040x}", position=position)
    chance = random.Random(0)
    store(project, [20, *(chance.gauss(21, 1) for _ in range(38)), 22], "batch")

    items = api_client().get("/api/v1/projects/toy/moves").json()["items"]

    moves = {(row["scenario"], each["metric"]): each for row in items for each in row["moves"]}
    assert {key: (each["change"], each["direction"]) for key, each in moves.items()} == {
        ("chat", TPOT): ("15.0% slower", "worse"),
        ("chat", GAP): ("2.1 ms longer, which slows each step by 8.7%", "worse"),
        ("chat", "gpu_util_mean_pct"): ("1.0% higher", "steady"),
        ("batch", TPOT): ("10.0% slower", "steady"),
    }
    assert "9.5% slower 21.00 ms → 23.00 ms" in site.read(f"{PAGE}?from={sha(1)}")


def test_utilization_and_the_gap_show_unasked_wherever_they_were_measured(site, project):
    store(project, [20, 20])
    store(project, [4.2, 6.3], metric=GAP, simulated="a timer")
    store(project, [80, 60], metric="gpu_util_mean_pct")

    charted = re.findall(r'data-src="[^"]*metric=(\w+)', site.viewer.get(PAGE).text)
    commit = site.read(f"{PAGE}commits/{sha(1)}/")
    compared = site.read(f"{PAGE}compare/?base={sha(0)}&head={sha(1)}")

    assert charted == [TPOT, "gpu_util_mean_pct", GAP]
    assert "GPU utilization 60.00% gap between steps 6.3 ms" in commit
    assert "GPU utilization 80.00% 60.00% 25.0% lower" in compared
    assert "4.2 ms 6.3 ms 2.1 ms longer, which slows each step by 8.7%" in compared


def test_zooming_out_brings_back_the_range_from_before(site, project):
    store(project, [20, 20, 20, 20])
    zoom = unescape(re.search(r'data-zoom="([^"]+)"', site.viewer.get(f"{PAGE}?last=3").text)[1])

    zoomed = site.viewer.get(f"{zoom}&from={sha(2)}&to={sha(3)}").text

    out = unescape(re.search(r'href="([^"]+)">Zoom out', zoomed)[1])
    assert len(rows(site, out.partition("?")[2])) == 3


def test_a_failures_mark_goes_once_a_retry_has_measured_the_commit(site, project):
    series = store(project, [20, None, 20])
    run = queue_run(
        project,
        plan_for(project, project.suite.scenarios["chat"], "track", sha(1)),
        trigger="push",
        priority=40,
    )
    failure = as_json(results.Failure(stage="build", reason="no disk"))
    Run.objects.update(state="failed", testbed=series.testbed, failure_json=failure)
    assert "failed run" in spots(site)[sha(1)[:12]]

    Point.objects.create(series=series, commit=run.commit, value=20)
    Series.objects.update(updated_at=datetime(2100, 1, 1, tzinfo=UTC))

    assert "failed run" not in spots(site)[sha(1)[:12]]


def test_a_commit_links_to_its_neighbours_and_its_diff(site, project):
    project.suite_json["project"]["github"] = "acme/toy"
    project.save()

    page = site.viewer.get(f"{PAGE}commits/{sha(1)}/").text
    told = api_client().get(f"/api/v1/projects/toy/commits/{sha(1)[:8]}").json()

    diff = f"https://github.com/acme/toy/commit/{sha(1)}"
    assert (told["parent"], told["next"], told["diff_url"]) == (sha(0), sha(2), diff)
    for link in (f"commits/{sha(0)[:12]}/", f"commits/{sha(2)[:12]}/", diff):
        assert link in page


def test_an_alerts_chart_is_of_the_metric_that_its_headline_names(site):
    site.measure(1, 1.3)
    alert = site.project.alerts.get()
    alert.run.verdict_json["metrics"][TPOT]["change_pct"] = 80
    alert.run.save()

    assert {each.metric for each in series_of(site.project.alerts.get())} == {TPOT}
