import csv
import gc
import io
from xml.etree import ElementTree

import pytest
from matplotlib.figure import Figure

from dashboard.models import Point
from dashboard.scheduling.tracking import track
from dashboard.trends.alerts import alert_png
from tests.support.scripted_worker import commit_at_speed

CHART = "/projects/toy/chart"


def spots(site, query=""):
    """What each commit says on hover, by the start of its SHA."""
    root = ElementTree.fromstring(site.viewer.get(f"{CHART}.svg?width=540&{query}").content)
    return {each.get("data-key"): each.find("{*}title").text for each in root.iterfind(".//{*}a")}


def short(shas):
    return [sha[:12] for sha in shas]


@pytest.mark.slow
def test_a_point_names_its_commit_and_both_targets_and_opens_it(site):
    site.worker.noise = type(site.worker.noise)(1e-6)
    site.measure(1.1, 1.1, message="Tune the batch")

    told = spots(site)[site.commits[0][:12]].splitlines()

    assert told == [
        f"{site.commits[0][:7]} Tune the batch",
        f"{site.project.commits.get(position=0).committed_at:%Y-%m-%d %H:%M} UTC",
        "toy (subject): 22.00 ms",
        "plain (reference): 20.00 ms",
    ]
    assert "10.0% slower than the reference" in spots(site, "overhead=1").popitem()[1]
    assert "22.00 ms" in site.read(f"/projects/toy/commits/{site.commits[0][:12]}/")


def test_no_figure_stays_in_memory_once_it_is_drawn(site):
    site.measure(1, 1)
    spots(site)

    assert spots(site, "overhead=1")
    assert not any(type(each) is Figure for each in gc.get_objects())


def test_a_failed_run_is_a_mark_and_never_a_number(site):
    site.measure(1, {"broken": True}, 1)

    assert spots(site)[site.commits[1][:12]].splitlines()[2:] == ["failed run: at build"]
    assert site.commits[1] not in site.viewer.get(f"{CHART}.csv").text


@pytest.mark.slow
def test_an_alert_is_marked_until_it_is_called_a_false_alarm(site):
    site.measure(1, 1, 1.3, 1.3)
    culprit = site.commits[2][:12]
    assert "alert: " in spots(site)[culprit]

    site.project.alerts.get().mark_false_alarm()

    assert "alert: " not in spots(site)[culprit]


def test_an_upgrade_of_vllm_is_marked(site):
    simulate = site.worker.simulate

    def with_packages(held):
        result = simulate(held)
        packages = {"vllm": "0.4.2" if held.plan["head"] == site.commits[0] else "0.6.3"}
        trials = [each.model_copy(update={"packages": packages}) for each in result.trials]
        return result.model_copy(update={"trials": tuple(trials)})

    site.worker.simulate = with_packages
    site.measure(1, 1, 1)

    marked = ["vLLM upgrade: 0.4.2 to 0.6.3" in told for told in spots(site).values()]
    assert marked == [False, True, False]


@pytest.mark.slow
def test_the_url_chooses_the_range(site):
    site.measure(1, 1, 1, 1)
    first, second, third, _ = site.commits

    assert list(spots(site, "last=2")) == short(site.commits[2:])
    assert list(spots(site, f"from={second[:7]}&to={third}")) == short([second, third])
    assert list(spots(site, f"to={first}")) == short([first])


def test_the_last_commits_are_those_that_were_measured(site):
    site.add(1, 1, 1, 1, 1)
    track(site.project, f"..{site.commits[1]}")
    site.worker.drain()

    assert list(spots(site, "last=2")) == short(site.commits[:2])


def test_a_kept_drawing_gives_way_to_a_new_point(site, django_assert_max_num_queries):
    site.measure(1, 1)
    spots(site)
    with django_assert_max_num_queries(7):
        spots(site)

    track(site.project, newest := commit_at_speed(site.repository))
    site.worker.drain()

    assert newest[:12] in spots(site)


@pytest.mark.parametrize("title", ["=1+1", "+1", "-2+3", "@SUM(A1)"])
def test_csv_holds_every_point_and_no_formula(site, title):
    site.measure(0.9, message=title)

    text = site.viewer.get(f"{CHART}.csv?metric=tpot_p50_ms&overhead=1").text

    [row] = csv.DictReader(io.StringIO(text))
    stored = Point.objects.get(series__metric="tpot_p50_ms", series__role="overhead").value
    assert (row["commit"], row["title"]) == (site.commits[0], f"'{title}")
    assert float(row["value"]) == stored < 0


def test_downloads_stand_alone_and_say_what_was_simulated(site):
    site.measure(1, scenario='simulated = "a timer"')

    svg, png = (site.viewer.get(f"{CHART}.{kind}") for kind in ("svg", "png"))

    assert "Mean TTFT: toy, chat" in svg.text
    assert site.project.series.first().testbed.name in svg.text
    assert "Simulated: a timer" in svg.text
    assert png.content.startswith(b"\x89PNG")
    assert "toy-chat-ttft_mean_ms-simulated-1-cpus-no-gpu.png" in png["Content-Disposition"]


def test_an_alert_has_a_picture_while_its_commit_is_on_the_branch(site):
    site.measure(1, 1.3)
    alert = site.project.alerts.get()
    assert alert_png(alert).startswith(b"\x89PNG")

    alert.bad.position = None

    assert alert_png(alert) is None
