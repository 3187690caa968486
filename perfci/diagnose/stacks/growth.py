"""Find the functions that are new or grew.

Added time is blamed on the function that holds most of it and least else. That function's calls
are set aside, and the rest is searched again.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cache
from itertools import product

from perfci.diagnose import roles
from perfci.diagnose.amounts import largest, totals, z_score
from perfci.diagnose.frames import SIMULATED_DEVICE, Frame
from perfci.diagnose.stacks.findings import (
    ProfilePair,
    StackFinding,
    difference_of,
    thread_group_of,
)
from perfci.diagnose.stacks.work import Call, inclusive_time

MAX_SEARCHES = 12
# A function below either of these is not listed at all.
LISTED_SHARE = 0.005
LISTED_Z_SCORE = 2.5
# To count as clear, a function must exceed the noise between launches by this share of a thread,
# and at this z-score. The bar is lower for a function that the culprit's diff touches.
CLEAR_SHARE, TOUCHED_SHARE = 0.025, 0.01
CLEAR_Z_SCORE, TOUCHED_Z_SCORE = 3.5, 2.5
LAUNCH_NOISE, TOUCHED_NOISE = 1.4, 1.05
# Libraries and shared helpers vary most with a busy CPU and contention for the interpreter lock.
LIBRARY_NOISE = 2.5
# Functions whose scores are this close explain the same time.
TIE = 0.85
# Old code also slows down as a side effect, by waiting for a core or a lock; new code does not.
NEW_CODE_WEIGHT = 2
# A new function with less added time than this is mostly old work under a new name.
MIN_NEW_PART, MIN_WRAPPER_PART = 0.5, 0.85
# A shared helper is not to blame when one caller brings this much of its added time.
ONE_CALLER_PART = 0.6

SamplesByCall = Mapping[Call, float]


class _Remaining:
    """Calls that are not yet set aside, and each function's time in them."""

    def __init__(self, calls: SamplesByCall) -> None:
        self.calls = dict(calls)
        self.inclusive = inclusive_time(calls)

    def take(self, function: Frame) -> SamplesByCall:
        taken = {call: self.calls.pop(call) for call in list(self.calls) if function in call.stack}
        for frame, amount in inclusive_time(taken).items():
            self.inclusive[frame] -= amount
        return taken


def grown_functions(sides: ProfilePair) -> Iterator[StackFinding]:
    base, head, added = map(_Remaining, (sides.base.calls, sides.head.calls, _added_time(sides)))
    least_part = _least_added_parts(sides)
    for _ in range(MAX_SEARCHES):
        growth, scores = {}, {}
        for frame, amount in added.inclusive.items():
            before, now = base.inclusive.get(frame, 0), head.inclusive[frame]
            growth[frame] = min(amount, now - sides.scale.overall * before)
            if growth[frame] > max(1, least_part.get(frame, 0) * now):
                scores[frame] = growth[frame] ** 2 / now
        if not scores:
            return
        function = _blamed(sides, scores, added.calls)
        calls = (base.take(function), head.take(function))
        if finding := _judged(sides, function, calls, added.take(function), growth[function]):
            yield finding


def _least_added_parts(sides: ProfilePair) -> dict[Frame, float]:
    old = sides.base.inclusive
    in_old_code = inclusive_time(
        {
            call: count
            for call, count in sides.head.calls.items()
            if next((f for f in call.stack[::-1] if not roles.is_utility(f)), None) in old
        }
    )
    return {
        frame: MIN_WRAPPER_PART if in_old_code.get(frame, 0) > count / 2 else MIN_NEW_PART
        for frame, count in sides.head.inclusive.items()
        if frame not in old
    }


def _blamed(sides: ProfilePair, scores: Mapping[Frame, float], added: SamplesByCall) -> Frame:
    best = largest(scores)
    # A caller's score also gathers its other callees' noise, so new code is taken out first.
    new = {
        f: n for f, n in scores.items() if not (f in sides.base.inclusive or roles.is_utility(f))
    }
    if new and max(new.values()) >= scores[best] / NEW_CODE_WEIGHT**2:
        best = largest(new)
    chain = largest({call: n for call, n in added.items() if best in call.stack}).stack

    def is_added_code(frame: Frame) -> bool:
        """Check that the function is new, and not just a wrapper between two old ones."""
        callers = [caller for caller, callee in sides.head.edges if callee == frame]
        callees = [callee for caller, callee in sides.head.edges if caller == frame]
        wraps = (
            edge in sides.base.edges and not roles.is_utility(edge[1])
            for edge in product(callers, callees)
        )
        return frame not in sides.base.inclusive and not any(wraps)

    def preference(frame: Frame) -> tuple[bool, bool, bool, int]:
        depth = chain.index(frame)
        return not roles.is_utility(frame), is_added_code(frame), sides.touched(frame), depth

    tied = (frame for frame in chain if TIE <= scores.get(frame, 0) / scores[best] <= 1 / TIE)
    blamed = max(tied, key=preference)
    if blamed in sides.base.helpers and not sides.touched(blamed):
        callers = totals(
            (call.stack[: call.stack.index(blamed)][-1:], amount)
            for call, amount in added.items()
            if blamed in call.stack
        )
        caller = largest(callers)
        is_main_caller = callers[caller] >= ONE_CALLER_PART * sum(callers.values())
        if caller and caller[0] in scores and is_main_caller:
            return caller[0]
    return blamed


def _judged(
    sides: ProfilePair,
    function: Frame,
    calls: tuple[SamplesByCall, SamplesByCall],
    added: SamplesByCall,
    growth: float,
) -> StackFinding | None:
    base, head = (sum(side.values()) for side in calls)
    group, scale = thread_group_of(added), sides.scale
    touched = sides.touched(function)
    neighbours = scale.beside(group, function)
    ratio = max(scale.overall, neighbours or 0)
    if touched and scale.from_tokens:
        ratio = scale.overall
    new = function not in sides.base.inclusive
    # What a new function took over from others counts as its time in base.
    before = max(0, head - growth) / ratio if new else base
    share = min(growth, head - scale.overall * before) / sides.head.thread_time(group)
    if share < LISTED_SHARE or z_score(before, head, scale.overall) < LISTED_Z_SCORE:
        return None

    widely_used = roles.is_library(function) or function in sides.base.helpers
    if touched:
        least_share, least_z_score, noise = TOUCHED_SHARE, TOUCHED_Z_SCORE, TOUCHED_NOISE
    else:
        least_share, least_z_score = CLEAR_SHARE, CLEAR_Z_SCORE
        noise = LIBRARY_NOISE if widely_used else LAUNCH_NOISE
    beyond_noise = min(share, (head - noise * ratio * before) / sides.head.thread_time(group))
    clear = beyond_noise >= least_share and z_score(before, head, ratio * noise) >= least_z_score
    if not (new or touched):
        by_innermost = totals((call.stack[-1], amount) for call, amount in added.items())
        # A slower CPU spreads its time over the functions that base ran too.
        in_new_code = sum(n for f, n in by_innermost.items() if f not in sides.base.inclusive)
        is_spread = max(*by_innermost.values(), 2 * in_new_code) < growth / 2
        whole_thread_slowed = neighbours is None and is_spread
        # Without token counts, a slower device cannot be told from a quicker CPU.
        unknowable = roles.runs_device(function) and not scale.from_tokens
        stepping = sides.head.stepping_groups
        awaits_engine = (
            function in sides.head.suspected_waits and stepping and group not in stepping
        )
        waking = sum(n for call, n in added.items() if any(map(roles.wakes_thread, call.tail)))
        handed_over = waking > growth / 2
        clear = clear and not (whole_thread_slowed or unknowable or awaits_engine or handed_over)
    shown_ratio = ratio if clear else scale.overall
    difference = difference_of(sides, function, "new" if new else "grew", calls, shown_ratio, clear)
    weight = share * growth / head * _delay_weight(sides, added) * (NEW_CODE_WEIGHT if new else 1)
    return StackFinding(function, difference, added, weight)


def _delay_weight(sides: ProfilePair, calls: SamplesByCall) -> float:
    """Time on the stepping thread delays every token; elsewhere it may delay none."""
    call, stepping = largest(calls), sides.head.stepping_groups
    if not stepping or call.group in stepping:
        return 1
    return 0.7 if call.on_event_loop else 0.4


def _added_time(sides: ProfilePair) -> dict[Call, float]:
    """Return the time in each of head's calls that base did not spend.

    Calls are matched by where the time is spent: the two innermost functions that both sides have,
    and the standard library's under them. So a wrapper, a new name or another program's outer
    frames add none.
    """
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
