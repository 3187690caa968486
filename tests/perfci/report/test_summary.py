import re

import pytest

from perfci.charts.intervals import Interval, bars_of
from perfci.report.markdown import scenario_report
from perfci.report.summary import summary_of
from perfci.wire.results import Change, RunResult, SlowLaunches, Verdict
from tests.support.simulated_trials import TPOT, plan_of

ERRORS, E2E = "error_rate_pct", "e2e_mean_ms"


def result(base=20.0, head=22.0, change=(8, 10, 12), outcome="regressed", **more):
    low, middle, high = change
    fields = {
        "metrics": {TPOT: Change(change_pct=middle, low_pct=low, high_pct=high, outcome=outcome)},
        "typical": {"base": {TPOT: base}, "head": {TPOT: head}},
    }
    return RunResult(state="done", verdict=Verdict(outcome=outcome, rounds=24, **fields | more))


def test_each_figure_is_in_one_row_and_in_no_note():
    summary = summary_of(plan_of(), result())

    assert summary.headline == "Regressed: median TPOT 10.0% slower"
    assert summary.table[1:] == (
        ("median TPOT", "20.00 ms", "22.00 ms", "10.0% slower", "8.0% to 12.0%"),
    )
    assert not re.search(r"\d\.\d", " ".join(summary.notes))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (
            {"slow_launches": {TPOT: SlowLaunches(count=8, of_rounds=24, change_pct=30)}},
            "median TPOT 30.0% slower in some launches",
        ),
        ({"answers_differ": True}, "head's answers differ from base's"),
        ({"host_too_busy": True, "outcome": "inconclusive"}, "the host was too busy to judge"),
        (
            {"typical": {"base": {TPOT: 20, ERRORS: 5}, "head": {TPOT: 22, ERRORS: 5}}},
            "requests failed on both sides",
        ),
        (
            {"change": (-1, 2, 4.5), "outcome": "inconclusive"},
            "more than 4.5% slower was ruled out",
        ),
    ],
)
def test_the_headline_says_what_qualifies_the_figures(fields, words):
    assert words in summary_of(plan_of(), result(**fields)).headline


@pytest.mark.parametrize(
    ("fields", "note"),
    [
        (
            {"outlier_rounds": {TPOT: (0, 6)}},
            "Rounds 1 and 7 were left out of median TPOT as outliers.",
        ),
        (
            {"void_rounds": {2: "the host was busy"}},
            "Round 3 was left out as void: the host was busy.",
        ),
        (
            {"changed_packages": {"ray": ("2.9", "2.10")}},
            "Packages differ between the sides: ray 2.9 → 2.10.",
        ),
    ],
)
def test_notes_say_what_was_left_out_and_what_else_differs(fields, note):
    assert note in summary_of(plan_of(), result(**fields)).notes


def test_what_depends_on_the_answers_length_is_not_called_unmeasured():
    typical = {"base": {TPOT: 20, E2E: 900}, "head": {TPOT: 22, E2E: 500}}
    fields = {"output_tokens": {"base": 4500, "head": 2200}, "unmeasured": (E2E,)}

    notes = " ".join(summary_of(plan_of(), result(typical=typical, **fields)).notes)

    assert "4,500 by llumnix (base) and 2,200 by llumnix (head)" in notes
    assert "not measured" not in notes


def test_sides_that_differ_in_a_pin_alone_are_named_by_it():
    plan = plan_of()
    pins = {"base": plan.head, "base_pins": {"ray": "2.9"}, "head_pins": {"ray": "2.10"}}

    header = summary_of(plan.model_copy(update=pins), result()).header

    assert header[1:3] == ("ray==2.9", "ray==2.10")


def test_markdown_says_what_was_simulated_with_or_without_a_verdict():
    for each in (result(), RunResult(state="cancelled")):
        assert "- Simulated: a timer." in scenario_report(plan_of(simulated="a timer"), each)


def test_intervals_share_one_scale_with_zero_and_their_thresholds():
    slower, endless = bars_of([Interval(4, 6, 8, 2), Interval(-1, 3, float("inf"), 4)])

    per_point = (slower.estimate - slower.zero) / 6
    assert slower.zero == endless.zero
    assert slower.band_end - slower.zero == pytest.approx(2 * per_point, abs=0.2)
    assert endless.zero - endless.start == pytest.approx(per_point, abs=0.2)
    assert (endless.end, endless.is_cut_at_end, slower.is_cut_at_end) == (100, True, False)
    assert sum(each.width for each in slower.segments) == pytest.approx(100)
