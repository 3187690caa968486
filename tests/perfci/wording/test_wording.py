import pytest

from perfci.wire.results import Change, Failure
from perfci.wording.findings import failure_sentence, with_commit
from perfci.wording.phrases import (
    difference_phrase,
    figure_text,
    interval_phrase,
    overhead_phrase,
    percent_phrase,
)
from tests.support.simulated_trials import THROUGHPUT, TPOT, plan_of


@pytest.mark.parametrize(
    ("metric", "low", "middle", "high", "phrase", "interval"),
    [
        (TPOT, 5.1, 6.7, 8.3, "6.7% slower", "5.1% to 8.3%"),
        (TPOT, -8, -6, -4, "6.0% faster", "4.0% to 8.0%"),
        (THROUGHPUT, -8, -6, -4, "6.0% lower", "4.0% to 8.0%"),
        (THROUGHPUT, -1, 0.2, 1.5, "0.2% higher", "1.5% higher to 1.0% lower"),
        (TPOT, -1, 3, 7, "3.0% slower", "1.0% faster to 7.0% slower"),
        (TPOT, None, 3, None, "3.0% slower", "unbounded"),
    ],
)
def test_a_change_never_shows_a_bare_sign(metric, low, middle, high, phrase, interval):
    change = Change(change_pct=middle, low_pct=low, high_pct=high, outcome="inconclusive")
    assert percent_phrase(metric, middle) == phrase
    assert interval_phrase(metric, change) == interval


@pytest.mark.parametrize(
    ("before_ms", "after_ms", "phrase"),
    [
        (4.2, 6.3, "2.1 ms longer, which slows each step by 8.7%"),
        (0, 1, "1 ms longer, which slows each step by 5.0%"),
        (5, 0, "5 ms shorter, which speeds up each step by 20.0%"),
        (0, 0, "the same"),
    ],
)
def test_the_gap_between_steps_is_worded_in_time(before_ms, after_ms, phrase):
    assert difference_phrase("step_gap_ms", before_ms, after_ms, offset=20) == phrase


@pytest.mark.parametrize(
    ("metric", "overhead_pct", "phrase"),
    [
        (TPOT, 2.7, "2.7% slower than vllm"),
        (THROUGHPUT, 2.7, "2.7% lower than vllm"),
        (THROUGHPUT, -2.7, "2.7% higher than vllm"),
        (TPOT, 0.01, "level with vllm"),
    ],
)
def test_an_overhead_names_the_reference(metric, overhead_pct, phrase):
    assert overhead_phrase(metric, overhead_pct, "vllm") == phrase


@pytest.mark.parametrize(
    ("arm", "who"),
    [
        ("base", "llumnix at bbbbbbb (base)"),
        ("head-reference", "vllm at aaaaaaa (head)"),
        (None, "The run"),
    ],
)
def test_a_failure_names_who_is_to_blame(arm, who):
    failure = Failure(stage="launch", reason="it exited with status 1.", arm=arm)
    told = failure_sentence(plan_of(reference="vllm"), failure)
    assert told == f"{who} did not start: it exited with status 1."


def test_an_outage_blames_no_commit():
    failure = Failure(stage="install", reason="timed out", arm="head", cause="index")
    assert failure_sentence(plan_of(), failure) == (
        "A package index was out of reach, which says nothing of the commit: timed out."
    )


@pytest.mark.parametrize(
    ("good", "is_culprit", "first_measurable", "words"),
    [
        ("a" * 40, True, False, "Regressed at bbbbbbb"),
        ("a" * 40, False, False, "Regressed after aaaaaaa and by bbbbbbb"),
        ("a" * 40, False, True, "Regressed, first measurable at bbbbbbb"),
        (None, False, False, "Regressed at bbbbbbb"),
    ],
)
def test_a_place_claims_no_more_than_was_shown(good, is_culprit, first_measurable, words):
    place = {"is_culprit": is_culprit, "first_measurable": first_measurable}
    assert with_commit("Regressed", good, "b" * 40, **place) == words


def test_a_failure_in_a_search_of_releases_names_the_release():
    pins = {"base_pins": {"ray": "2.40.0"}, "head_pins": {"ray": "2.41.0"}}
    plan = plan_of().model_copy(update=pins)
    told = failure_sentence(plan, Failure(stage="launch", reason="it exited", arm="head"))
    assert " with ray==2.41.0 (head) did not start" in told


def test_the_end_of_the_search_for_a_cap_is_not_shown_as_a_number_of_streams():
    assert figure_text("peak_streams", 1024) == "1,024 streams"
    assert figure_text("peak_streams", 24_000) == "no cap found"
