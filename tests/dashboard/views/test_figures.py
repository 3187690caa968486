"""A figure keeps its commit and its source, on every page that shows it."""

import csv
import io
import re
import subprocess
from datetime import UTC, datetime
from html import unescape

import pytest
from django.test import Client

from dashboard.actions.projects import save_project
from dashboard.imports.storing import store
from dashboard.models import Point, Series, Testbed
from dashboard.scheduling.tracking import track
from perfci.formats.placing import Place, placed
from perfci.formats.reader import read_results
from perfci.wire import results
from tests.support.forms import Form
from tests.support.scripted_worker import api_client
from tests.support.site import words_of

PAGE = "/projects/toy/"
DONE = results.RunResult(state="done", verdict=results.Verdict(outcome="unchanged", rounds=1))
SIMULATED = 'simulated = "no model runs"'


@pytest.fixture
def shas(site):
    """A project with twelve commits."""
    script = "for n in $(seq 11); do git commit -q --allow-empty -m change; done"
    site.repository.git("-c", f"alias.fill=!{script}", "fill")
    site.add(1, scenario=SIMULATED)
    return site.repository.git("rev-list", "--reverse", "main").split()


def import_columns(site, shas, replace=False, **columns):
    """None leaves a cell empty."""
    rows = zip(shas, *columns.values(), strict=True)
    lines = (",".join("" if cell is None else str(cell) for cell in row) for row in rows)
    text = "\n".join([",".join(["commit", *columns]), *lines])
    read = placed(read_results(text, "given.csv"), Place(scenario="bench"))
    store(site.project, read, replace=replace, dry_run=False)


def measured(site, scenario, cpu="one"):
    series = Series.objects.create(
        project=site.project,
        scenario=scenario,
        fingerprint=site.project.fingerprint_of(scenario),
        testbed=Testbed.of(results.Testbed(cpu=cpu, cpu_count=1)),
        metric="ttft_mean_ms",
        role="subject",
    )
    Point.objects.create(series=series, commit=site.project.tip(), value=20)


def charted(site, query):
    return list(csv.DictReader(io.StringIO(site.viewer.get(f"{PAGE}chart.csv?{query}").text)))


def test_a_metric_that_the_newest_commit_lacks_keeps_its_own_commit(site, shas):
    import_columns(
        site,
        shas[:4],
        ttft_mean_ms=[50, 50, 100, None],
        tpot_p50_ms=[20, 20, 20, 21],
        gpu_util_mean_pct=[90, 78.3, None, None],
    )
    short = [sha[:7] for sha in shas]

    for page in (site.read("/"), site.read(PAGE)):
        assert f"mean TTFT 100.0 ms at {short[2]} median TPOT 21.00 ms at {short[3]}" in page
    assert f"13.0% lower 90.00% → 78.30% {short[0]} → {short[1]}" in site.read(PAGE)


@pytest.mark.parametrize(
    "months",
    [
        [6, 7, 7, 8, 8, 9, 10, 11, 12, 12, 12, 3],
        [6, 7, 7, 8, 8, 9, 12, 8, 8, 8, 8, 8],
        [12, 7, 7, 8, 8, 9, 10, 11, 12, 12, 12, 12],
    ],
    ids=["an old tip", "an old branch on the tip", "a clock that ran ahead"],
)
def test_a_month_holds_the_commits_that_landed_in_it(site, shas, months):
    for sha, month in zip(shas, months, strict=True):
        at = datetime(2026, month, 15, tzinfo=UTC)
        site.project.commits.filter(sha=sha).update(committed_at=at)
    import_columns(site, shas, ttft_mean_ms=[50] * 12)

    rows = charted(site, "from=2026-08-01&to=2026-08-31")

    assert [row["commit"] for row in rows] == shas[3:5]


def test_compare_follows_a_branch_and_queues_what_it_shows(site):
    site.add(1)
    site.repository.git("checkout", "-q", "-b", "topic")
    site.repository.commit("The first try")
    url = f"{PAGE}compare/?base=main&head=topic"
    assert "The first try" in site.read(url)

    second = site.repository.commit("The second try")
    page = site.maintainer.get(url)
    site.repository.commit("The third try")
    Form(site.maintainer, page, "Queue a comparison").send()

    assert "The second try" in page.text
    assert site.project.runs.get().commit.sha == second
    assert "Queue" not in site.maintainer.get(f"{PAGE}compare/?base=main&head=nope").text


def test_compare_says_when_it_could_not_look_for_a_newer_commit(site):
    site.add(1, 1)
    site.repository.path.rename(f"{site.repository.path}-away")

    assert "A branch may have moved" in site.read(f"{PAGE}compare/?base=main~1&head=main")


def test_imported_results_never_stand_under_the_banner_of_simulation(site, shas):
    import_columns(site, shas, ttft_mean_ms=[50] * 6 + [80] * 6)
    alert = site.project.alerts.get().get_absolute_url()
    commit, compare = f"{PAGE}commits/{shas[0]}/", f"{PAGE}compare/?base={shas[0]}&head=main"

    for url in (f"{PAGE}?scenario=bench", commit, compare, alert, f"{PAGE}alerts/"):
        assert "no model runs" not in site.read(url), url
    assert "Its figures were imported" in site.read(commit)
    assert "Simulated, only where marked" in site.read("/")


def test_an_imported_step_is_listed_once_before_and_after_its_correction(site, shas):
    for values in ([50] * 6 + [80] * 6, [50] * 12):
        import_columns(site, shas, replace=True, ttft_mean_ms=values)

        assert site.project.alerts.count() == 1
        assert "Suspicions with no alert" not in site.read(f"{PAGE}alerts/")


def test_emptying_a_corrected_culprit_restores_the_range(site, shas):
    import_columns(site, shas[:5] + shas[7:], ttft_mean_ms=[50] * 5 + [80] * 5)
    url = site.project.alerts.get().get_absolute_url()

    for culprit in (shas[5], shas[7], ""):
        Form(site.maintainer, site.maintainer.get(url), "Save").send(culprit=culprit)
        alert = site.project.alerts.get()
        assert (alert.culprit.sha if alert.culprit else "") == culprit

    assert (alert.good.sha, alert.bad.sha, alert.measured_culprit) == (shas[4], shas[7], None)


@pytest.mark.parametrize(
    ("names", "holder"),
    [
        (["import", "bench", "chat"], "bench"),
        (["import", "bench", "other", "bench", "chat"], "bench"),
        (["bench", "import", "chat", "bench", "other"], "other"),
    ],
)
def test_a_rename_takes_along_only_the_scenarios_own_imports(site, shas, names, holder):
    for name in names:
        if name == "import":
            import_columns(site, shas[:2], ttft_mean_ms=[50, 50])
        else:
            text = site.suite.replace("scenarios.chat", f"scenarios.{name}")
            save_project(text, "perfci.toml", None)

    assert site.project.series.get(fingerprint="imported").scenario == holder
    assert site.project.imports.get().scenarios == [holder]


def test_an_overlay_reaches_other_testbeds_and_names_what_it_lacks(site):
    site.add(1, scenario="".join(f'[scenarios.{name}]\nsubject = "toy"\n' for name in "xy"))
    measured(site, "chat")
    measured(site, "x", cpu="two")
    query = "scenario=chat&overlay=scenarios"

    assert {row["scenario"] for row in charted(site, query)} == {"chat", "x"}
    assert "2 scenarios on 2 testbeds It has not been measured in y." in site.read(
        f"{PAGE}?{query}"
    )


def test_the_list_names_the_metric_that_is_charted_and_show_keeps_it_enlarged(site):
    site.add(1)
    measured(site, "chat")
    page = site.viewer.get(f"{PAGE}?metric=itl_p99_ms&large=itl_p99_ms")
    form = Form(site.viewer, page, "Show")
    assert form.fields["metric"] == "itl_p99_ms"

    shown = form.send(metric="ttft_mean_ms")

    assert 'id="chart-ttft_mean_ms" class="card enlarged"' in shown.text


@pytest.mark.parametrize("more_commits", [0, 9, 10])
def test_the_empty_pages_command_tracks_a_branch_of_any_length(site, more_commits):
    script = f"for n in $(seq {more_commits}); do git commit -q --allow-empty -m change; done"
    site.repository.git("-c", f"alias.fill=!{script}", "fill")
    site.add(1)

    revisions = re.search(r"perfci track toy (\S+)", site.read(PAGE))[1]

    assert len(track(site.project, revisions)[0]) == min(more_commits + 1, 10)


def test_on_the_services_own_machine_the_command_needs_no_path(site, settings):
    settings.LOOPBACK_ONLY = True
    [run] = site.queue(1)
    own = Client(headers={"Host": "127.0.0.1:8000"})
    own.cookies = site.viewer.cookies

    page = own.get(run.get_absolute_url()).text

    program = unescape(re.search(r'id="command"[^>]*>(\S+)', page)[1])
    assert subprocess.run(["/bin/sh", "-c", f"{program} --version"], env={}).returncode == 0
    assert "Copy the command perfci " in site.read(run.get_absolute_url())


def test_many_workloads_take_one_row_of_the_overview_and_the_grid_leads_with_what_moved(site):
    site.add(1, 1, scenario='workloads = "standard"')
    for name in site.project.suite.scenarios:
        measured(site, name)
    first = site.project.commits.get(position=0)
    for series in Series.objects.all():
        value = 10 if series.scenario == "chat-logprobs" else 20
        Point.objects.create(series=series, commit=first, value=value)
    others = len(site.project.suite.scenarios) - 1

    overview, grid = site.read("/"), site.read(PAGE).partition("What moved")[2]

    assert (overview.count("mean TTFT"), f"{others} more workloads" in overview) == (1, True)
    assert re.findall(r"chat-\S+", grid.partition(f"{others} more stayed")[0]) == ["chat-logprobs"]
    assert len(api_client().get("/api/v1/projects/toy").json()["latest"]) == others + 1
    assert "chat-plain on" in words_of(site.viewer.get(PAGE))


def test_a_project_is_not_healthy_while_a_scenario_has_never_been_measured(site):
    site.measure(1, scenario='[scenarios.gpu]\nsubject = "toy"\nlabels = ["h100"]')

    assert "unmeasured" in site.read("/")
    assert "No worker has measured gpu yet" in site.read(PAGE)
    assert "not measured" in site.read(f"{PAGE}badge.svg")


def test_a_workload_that_its_server_cannot_take_leaves_the_project_healthy(site):
    refusal = results.Failure(stage="measure", cause="not-served", reason="no images")
    for run in site.queue(1, scenario='workloads = ["plain", "images"]'):
        is_refused = run.scenario == "chat-images"
        run.finish(results.RunResult(state="failed", failure=refusal) if is_refused else DONE)
    measured(site, "chat-plain")

    assert "healthy" in site.read("/")
    assert "Left out: no images." in site.read(f"{PAGE}runs/")
