"""Which of head's calls hold time that base did not spend.

Calls are matched by where the time is spent: the two innermost functions that both sides have,
and the standard library's under them. So a wrapper, a new name or another program's outer frames
add none.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import cache

from perfci.diagnose import roles
from perfci.diagnose.amounts import largest, totals
from perfci.diagnose.frames import SIMULATED_DEVICE
from perfci.diagnose.stacks.findings import ProfilePair
from perfci.diagnose.stacks.work import Call


def added_time(sides: ProfilePair) -> dict[Call, float]:
    ending = cache(sides.ending)
    base, head = (
        totals((ending(call.stack), count) for call, count in side.calls.items())
        for side in (sides.base, sides.head)
    )

    def place_of(call: Call) -> Hashable:
        # Time that left one caller for another is the same time.
        pair = ending(call.stack)
        return pair if pair in base and pair in head else pair[-1:], call.tail[:1]

    by_place = _excess(sides, place_of)
    # Within a place, the added time goes to the whole stacks that gained.
    by_call = _excess(sides, lambda call: (call.stack, call.tail[:1]))
    available, claimed = (
        totals((place_of(call), amount) for call, amount in excess.items())
        for excess in (by_place, by_call)
    )
    return {
        call: amount * min(1, available[place] / claimed[place])
        for call, amount in by_call.items()
        if (place := place_of(call)) in available and call.stack[-1] != SIMULATED_DEVICE
    }


def _excess(sides: ProfilePair, key_of: Callable[[Call], Hashable]) -> dict[Call, float]:
    """For each key, share head's excess time over base among head's calls with that key."""
    in_base = totals((key_of(call), count) for call, count in sides.base.calls.items())
    by_key: defaultdict[Hashable, dict[Call, float]] = defaultdict(dict)
    for call, count in sides.head.calls.items():
        by_key[key_of(call)][call] = count
    ratio_of_threads = cache(sides.scale.of_group)
    excess: dict[Call, float] = {}
    for key, calls in by_key.items():
        usual = largest(calls)
        # A timer or a device does not drift with the CPU.
        steady = roles.runs_device(usual.stack[-1]) or usual.stack[-1] in sides.head.suspected_waits
        ratio = sides.scale.overall if steady else ratio_of_threads(usual.group)
        added_share = 1 - ratio * in_base.get(key, 0) / sum(calls.values())
        if added_share > 0:
            excess |= {call: added_share * count for call, count in calls.items()}
    return excess
