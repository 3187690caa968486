import pytest

from perfci.wire.results import Change, Failure
from perfci.wording import change_phrase, failure_sentence, interval_phrase, overhead_phrase
from tests.support.simulated_trials import THROUGHPUT, TPOT, plan_of


def change(low, middle, high, outcome):
    return Change(change_pct=middle, low_pct=low, high_pct=high, outcome=outcome)


@pytest.mark.parametrize(
    ("metric", "given", "phrase", "interval"),
    [
        (TPOT, change(5.1, 6.7, 8.3, "regressed"), "6.7% slower (worse)", "5.1% and 8.3% slower"),
        (TPOT, change(-8, -6, -4, "improved"), "6.0% faster (better)", "4.0% and 8.0% faster"),
        (THROUGHPUT, change(-8, -6, -4, "regressed"), "6.0% lower (worse)", "4.0% and 8.0% lower"),
        (THROUGHPUT, change(-1, 0.2, 1.5, "unchanged"), "unchanged", "1.5% higher and 1.0% lower"),
        (
            TPOT,
            change(-1, 3, 7, "inconclusive"),
            "inconclusive: about 3.0% slower",
            "1.0% faster and 7.0% slower",
        ),
    ],
)
def test_a_change_never_shows_a_bare_sign(metric, given, phrase, interval):
    assert change_phrase(metric, given) == phrase
    assert change_phrase(metric, given, interval=True) == f"{phrase}, between {interval}"


def test_missing_figures_are_said_in_words():
    assert (
        change_phrase(TPOT, change(None, None, None, "regressed")) == "immeasurably slower (worse)"
    )
    assert "too few rounds" in interval_phrase(TPOT, change(None, 3, None, "inconclusive"))


@pytest.mark.parametrize(
    ("metric", "overhead_pct", "phrase"),
    [
        (TPOT, 2.7, "2.7% slower than vllm (worse)"),
        (THROUGHPUT, 2.7, "2.7% lower than vllm (worse)"),
        (THROUGHPUT, -2.7, "2.7% higher than vllm (better)"),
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
