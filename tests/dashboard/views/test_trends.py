import re
from html import unescape

import pytest

from dashboard.actions.projects import save_project
from dashboard.scheduling.tracking import track
from tests.support.scripted_worker import ScriptedWorker

PAGE = "/projects/toy/"


def charts(site, query=""):
    page = site.viewer.get(f"{PAGE}?{query}").text
    return [unescape(url) for url in re.findall(r'data-src="([^"]+)"', page)]


@pytest.mark.slow
def test_it_charts_latency_overhead_and_throughput_and_says_when_there_is_no_gpu(site):
    site.measure(1, 1)

    drawn = [site.viewer.get(url).text for url in charts(site)]

    titles = ["Mean TTFT: toy", "Overhead in mean TTFT: toy", "Output throughput: toy"]
    assert [title in svg for title, svg in zip(titles, drawn, strict=True)] == [True] * 3
    assert "GPU utilization No GPU telemetry on this testbed." in site.read(PAGE)


def test_an_empty_project_says_what_to_do(site):
    site.add(1)

    assert "perfci track toy" in site.read(PAGE)


def test_testbeds_never_share_a_chart(site):
    first, second = site.queue(1, 1)
    site.worker.carry_out(site.worker.claim())
    ScriptedWorker(cpu="another").drain()

    for run, other in ((first, second), (second, first)):
        run.refresh_from_db()
        rows = site.viewer.get(charts(site, f"testbed={run.testbed_id}")[0].replace("svg", "csv"))
        assert run.commit.sha in rows.text
        assert other.commit.sha not in rows.text


def test_history_from_before_a_suite_edit_can_still_be_chosen(site):
    [old] = site.measure(1)
    project, _ = save_project(f"{site.suite}\ninstances = 2", "perfci.toml", None)
    track(project, "main")
    site.worker.drain()

    assert old.fingerprint not in charts(site)[0]
    assert old.fingerprint in charts(site, f"fingerprint={old.fingerprint}")[0]


@pytest.mark.parametrize(
    "query",
    [
        *("metric=nope", "scenario=nope", "scenario=%00", "testbed=x", f"testbed={10**30}"),
        *("last=0", "last=-1", "last=1.5", f"last={10**30}", "from=zzzz", "to=%00", "from=0000000"),
    ],
)
def test_a_bad_query_is_a_4xx(site, query):
    site.measure(1)

    for path in ("", "chart.svg", "chart.csv"):
        assert site.viewer.get(f"{PAGE}{path}?{query}").status_code in (400, 404)


def test_a_misspelt_metric_gets_a_suggestion(site):
    site.measure(1)

    assert "tpot_p50_ms" in site.viewer.get(f"{PAGE}?metric=tpot_p50").text
