from types import SimpleNamespace

import pytest

from workers.load.stream_cap import CapWatch

SENT = 150


def watched(
    slots_at, *, chunks_a_tick=1, tokens=3500, frees_dropped=True, breaks_at=None, failed=0
):
    """Return what is made of a server with `slots_at(tick)` slots, worked out with no clock."""
    watch, running, waiting, kept = CapWatch(SENT), [], SENT - failed, []
    replies = [SimpleNamespace(error="HTTP 500")] * failed
    for tick in range(20_000):
        running = [each + chunks_a_tick for each in running]
        kept = [each + chunks_a_tick for each in kept if each < tokens]
        replies += [SimpleNamespace(error=None) for each in running if each >= tokens]
        running = [each for each in running if each < tokens]
        admitted = max(0, min(waiting, slots_at(tick) - len(running) - len(kept)))
        running, waiting = running + [1] * admitted, waiting - admitted
        if breaks_at and len(running) > breaks_at:
            replies += [SimpleNamespace(error="reset")] * (len(running) + waiting)
            running, waiting = [], 0
        step = watch.next_step(tick / 20, running + [0] * waiting, replies)
        if step == "drop a stream":
            dropped = running.pop(0)
            kept += [] if frees_dropped else [dropped]
            replies.append(SimpleNamespace(error="dropped"))
        elif step != "wait":
            return watch.peak if step == "found" else None
    raise AssertionError("the watch never ended")


@pytest.mark.parametrize("cap", [1, 7, 100, 140])
@pytest.mark.parametrize("chunks_a_tick", [1, 10, 100])
@pytest.mark.parametrize("frees_dropped", [True, False])
def test_a_cap_is_found_however_fast_its_streams_are(cap, chunks_a_tick, frees_dropped):
    assert watched(lambda _: cap, chunks_a_tick=chunks_a_tick, frees_dropped=frees_dropped) == cap


def test_a_cap_is_found_after_a_slow_start():
    assert watched(lambda tick: min(tick // 2, 100)) == 100


def test_a_pool_that_is_slow_to_grow_is_no_cap():
    # A router closes a dropped stream's connection, and cannot give it to another.
    assert watched(lambda tick: max(24, 5 * tick - 500), frees_dropped=False) == SENT


def test_a_dropped_stream_that_is_never_replaced_does_not_hold_up_the_answer():
    assert watched(lambda _: 100, tokens=10**9, frees_dropped=False) == 100


def test_a_server_that_never_stops_adding_streams_shows_no_cap():
    assert watched(lambda tick: tick // 10) is None


@pytest.mark.parametrize("failed", [0, 1, 5])
def test_answers_that_end_before_the_last_begins_show_no_cap(failed):
    assert watched(lambda tick: 4 * tick, tokens=5, failed=failed) is None


@pytest.mark.parametrize("failed", [1, 5])
def test_a_cap_is_found_despite_a_few_failures(failed):
    assert watched(lambda _: 100, failed=failed) == 100


def test_a_server_that_breaks_is_capped_where_it_broke():
    assert watched(lambda tick: 5 * tick, breaks_at=60) == 60
