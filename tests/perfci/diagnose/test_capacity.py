import pytest

from perfci.diagnose.diagnosis import diagnose
from perfci.diagnose.evidence import EngineMetrics, Evidence
from perfci.wire.results import Command
from tests.support.streams import closed_loop


def served(*flags, **limits):
    return Evidence(requests=closed_loop(**limits), commands=[Command(argv=("serve", *flags))])


def kinds(base, head):
    return [cause.kind for cause in diagnose(base, head).causes]


@pytest.mark.parametrize("slots", [1, 3, 7])
def test_a_cap_is_named_with_its_number_and_its_flag(slots):
    base, head = served("-q", "8", "-x", "a"), served("-q", str(slots), "-x", "b", slots=slots)
    (cause,) = diagnose(base, head).causes
    assert (cause.kind, cause.setting) == ("concurrency-cap", "-q")
    assert cause.summary.startswith(f"Only {slots} stream")
    assert "of 8 offered" in cause.summary


@pytest.mark.parametrize(
    "fault", [{"admit_s": 0.3}, {"admit_s": 2}, {"ttft_s": 0.5}, {"ttft_s": 9}, {"stream_s": 3}]
)
def test_other_slowness_is_no_cap(fault):
    assert kinds(served(), served(**fault)) == []


def test_a_cap_that_both_sides_have_is_no_cause():
    assert kinds(served(slots=4), served(slots=4, stream_s=2, seed=1)) == []


def test_a_lower_batch_limit_is_a_cause_where_requests_wait_longer():
    def side(limit, ttft_s):
        log = f"Chunked prefill is enabled with max_num_batched_tokens={limit}."
        return Evidence(log=log, requests=closed_loop(ttft_s=ttft_s))

    assert kinds(side(8192, 0.05), side(256, 0.2)) == ["batch-limit"]
    assert kinds(side(8192, 0.05), side(4096, 0.05)) == ["setting-change"]


def test_a_smaller_cache_comes_before_the_preemptions_and_the_cap_that_it_brings():
    base = Evidence(requests=closed_loop(), engine=EngineMetrics(kv_cache_tokens=90_000))
    small = EngineMetrics(kv_cache_tokens=900, preemptions=60)
    head = Evidence(requests=closed_loop(slots=3), engine=small)
    assert kinds(base, head) == ["kv-capacity", "preemption", "concurrency-cap"]


def test_a_smaller_cache_with_room_to_spare_comes_last(profiled):
    stacks = {"step > execute_model": 700, "step > schedule": 60}
    base = profiled(stacks, log="GPU KV cache size: 90,000 tokens")
    head = profiled(stacks | {"step > audit": 200}, log="GPU KV cache size: 70,000 tokens")
    assert kinds(base, head) == ["slower-function", "kv-capacity"]
