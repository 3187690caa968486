import pytest

from perfci.diagnose.diagnosis import diagnose
from perfci.diagnose.evidence import Evidence, GcPauses
from tests.support.streams import alike


def paused(total_s, longest_s):
    by_function = {"build_batch": 0.9 * total_s, "parse": 0.1 * total_s}
    pauses = GcPauses(program="engine", watched_s=10, longest_s=longest_s, paused_s=by_function)
    return Evidence(gc_pauses=[pauses])


def grown(mib_at):
    """40 requests, of a second each."""
    return Evidence(
        requests=alike(50, 1000), memory_mib=[(n / 4, mib_at(n / 4)) for n in range(160)]
    )


def test_repeated_pauses_are_named_with_where_they_begin():
    (cause,) = diagnose(paused(0.05, 0.002), paused(1.2, 0.15)).causes
    assert (cause.kind, cause.function) == ("gc-pauses", "build_batch")
    assert "12.0% of the time" in cause.summary


def test_one_full_collection_is_no_cause():
    assert diagnose(paused(0.05, 0.002), paused(0.65, 0.6)).causes == ()


def test_memory_that_rises_with_requests_is_named_with_its_rate():
    (cause,) = diagnose(grown(lambda _: 900), grown(lambda s: 900 + s / 2)).causes
    assert cause.kind == "memory-growth"
    assert "512 KiB with each request" in cause.summary


@pytest.mark.parametrize(
    ("base", "head"),
    [
        pytest.param(lambda s: 900, lambda s: 900 + 20 * min(s, 12), id="warms up"),
        pytest.param(lambda s: 900, lambda s: 900 if s < 25 else 1400, id="one step"),
        pytest.param(lambda s: 900, lambda s: 2000, id="larger but flat"),
        pytest.param(lambda s: 900 + s, lambda s: 900 + 1.5 * s, id="grew before"),
    ],
)
def test_other_growth_is_no_leak(base, head):
    assert diagnose(grown(base), grown(head)).causes == ()
