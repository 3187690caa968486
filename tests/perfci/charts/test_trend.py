import io
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.image import imread

from perfci.charts.render import Spot, to_png, to_svg
from perfci.charts.style import PENS
from perfci.charts.trend import ChartMark, Line, Trend, shown_positions, trend_figure
from perfci.metrics import METRICS

TPOT = METRICS["tpot_p50_ms"]


def drawn(trend, spots=(), **options):
    svg = to_svg(trend_figure(trend, {}, **options), "label", spots)
    return ElementTree.fromstring(svg)


def texts(root):
    return [each.text for each in root.iterfind(".//{*}text")]


def line(label="llumnix", values=(20, 21, 22), **more):
    return Line(label, PENS["subject"], range(len(values)), values, **more)


@pytest.mark.parametrize(
    ("trend", "words"),
    [
        (Trend(TPOT, [line()]), "ms, lower is better"),
        (Trend(METRICS["output_tokens_per_s"], [line()]), "tokens/s, higher is better"),
        (Trend(METRICS["output_tokens_per_s"], [line()], is_overhead=True), "lower is better"),
    ],
)
def test_the_axis_says_which_way_is_better(trend, words):
    assert any(words in text for text in texts(drawn(trend)))


def test_the_legend_names_all_that_is_drawn():
    marks = [ChartMark("alert", 1), ChartMark("failed run", 3), ChartMark("vLLM upgrade", 1)]
    trend = Trend(TPOT, [line(steps=[1], noise_pct=1)], marks, budget_pct=5, simulated="a timer")

    said = texts(drawn(trend))

    keys = ["llumnix", "usual noise", "change point", "alert", "failed run", "vLLM upgrade"]
    assert {*keys, "budget, 5%", "Simulated: a timer"} <= set(said)


@pytest.mark.parametrize("name", [r"$\nosuch{$", "_hidden", "<b>&amp;", "日本語"])
def test_names_stay_text(name):
    trend = Trend(TPOT, [line(name)], simulated=name)

    assert texts(drawn(trend, title=name)).count(name) == 2
    assert imread(io.BytesIO(to_png(trend_figure(trend, {0: name}, title=name)))).shape[1] == 1440


def test_a_control_character_does_not_break_the_file():
    root = drawn(Trend(TPOT, [line("a\x1bb")]), [Spot(0, "c\x00d", "/")])

    assert "a\ufffdb" in texts(root)
    assert root.find(".//{*}a/{*}title").text == "c\ufffdd"


def test_it_has_no_style_for_a_policy_to_block():
    for element in drawn(Trend(TPOT, [line(noise_pct=1)])).iter():
        assert "style" not in element.attrib
        assert not element.tag.endswith("}style")


def test_a_spot_lies_over_its_point():
    spots = [Spot(at, "", f"/{at}") for at in range(3)]

    root = drawn(Trend(TPOT, [line()]), spots)

    dots = root.findall(".//{*}g[@clip-path]/{*}use")
    for link, dot in zip(root.iterfind(".//{*}a"), dots, strict=True):
        assert float(link.get("data-x")) == pytest.approx(float(dot.get("x")), abs=0.1)


def test_a_long_series_shows_its_spike_and_both_sides_of_its_step():
    values = np.random.default_rng(0).normal(20, 0.1, 10_000) + (np.arange(10_000) >= 6_001)
    values[3_333] = 25

    shown = shown_positions(Trend(TPOT, [line(values=values.tolist(), steps=[6_001])]))

    assert {3_333, 6_000, 6_001} <= set(shown)
    assert len(shown) < 150


@pytest.mark.parametrize("values", [(0,), (5, 5)])
def test_hardly_any_points_still_make_a_chart(values):
    assert "llumnix" in texts(drawn(Trend(TPOT, [line(values=values, noise_pct=1)])))


def test_a_range_with_no_points_says_so_and_draws_no_scale():
    assert texts(drawn(Trend(TPOT, [line(values=())]))) == ["Nothing was measured in this range."]


def test_threads_draw_what_one_would():
    def png(level):
        return to_png(trend_figure(Trend(TPOT, [line(values=(level, 1))]), {}, width=340))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(png, range(4))) == [png(level) for level in range(4)]


def test_the_range_of_rounds_stands_in_until_the_noise_is_known():
    spreads = {0: (19, 21), 1: (20, 22), 2: (21, 23)}

    assert "range of rounds" in texts(drawn(Trend(TPOT, [line(spreads=spreads)])))
    assert "range of rounds" not in texts(drawn(Trend(TPOT, [line(spreads=spreads, noise_pct=1)])))


@pytest.mark.parametrize(
    ("middle", "tick"), [(3e3, "3000"), (3e4, "30k"), (3e7, "30M"), (3e9, "3G")]
)
def test_large_values_get_short_ticks(middle, tick):
    values = (0.7 * middle, middle, 1.3 * middle)
    assert tick in texts(drawn(Trend(TPOT, [line(values=values)])))
