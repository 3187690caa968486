"""Head's call tree, pruned to what can be drawn, with base's time beside each box."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from perfci.diagnose import roles
from perfci.diagnose.amounts import totals, z_score
from perfci.diagnose.frames import Frame, Stack
from perfci.diagnose.stacks.findings import ProfilePair
from perfci.diagnose.stacks.work import Call, ThreadGroup
from perfci.wire.diagnosis import FlameNode

MAX_BOXES = 300
MAX_DEPTH = 48
MIN_BOX_SHARE = 0.006
MARKED_Z_SCORE = 3
MARKED_RATIO = 1.1


def flame_nodes(sides: ProfilePair) -> tuple[FlameNode, ...]:
    base, head = (
        totals(
            ((call.group, call.stack[:depth]), count)
            for call, count in side.calls.items()
            if not (call.gpu_busy or _awaits_device(call))
            for depth in range(min(len(call.stack), MAX_DEPTH) + 1)
        )
        for side in (sides.base, sides.head)
    )
    shared = sides.base.inclusive.keys() & sides.head.inclusive.keys()

    def match(stack: Stack) -> Stack:
        """Two programs reach a function by other threads and outer frames, so those are ignored."""
        return sides.ending(stack) if stack and stack[-1] in shared else stack

    in_base, in_head = (
        totals((match(stack), count) for (_, stack), count in side.items()) for side in (base, head)
    )
    # A pool is drawn as one thread, or its many waiting threads would crowd out the engine's.
    scale = {group: sides.head.ticks / sides.head.thread_time(group) for group, _ in head}
    width = {key: count * scale[key[0]] for key, count in head.items()}
    whole = sum(width[group, ()] for group in scale)
    widest = sorted(head, key=lambda key: (-width[key], len(key[1]), key))[:MAX_BOXES]
    children: defaultdict[tuple[ThreadGroup, Stack], list[Frame]] = defaultdict(list)
    for group, stack in widest:
        if stack and width[group, stack] >= MIN_BOX_SHARE * whole:
            children[group, stack[:-1]].append(stack[-1])

    def boxes(group: ThreadGroup, stack: Stack) -> Iterator[FlameNode]:
        count, ratio = head[group, stack], sides.scale.overall
        key = match(stack)
        before = in_base.get(key, 0) * count / in_head[key] if stack else count / ratio
        name, file = stack[-1] if stack else (str(group), "")
        yield FlameNode(
            depth=len(stack),
            name=name,
            file=file,
            base_pct=round(100 * before * ratio * scale[group] / whole, 2),
            head_pct=round(100 * width[group, stack] / whole, 2),
            change=_change(before, count, ratio),
        )
        for callee in sorted(children[group, stack]):
            yield from boxes(group, (*stack, callee))

    groups = [group for group, stack in widest if not stack and children[group, ()]]
    groups.sort(key=lambda group: group not in sides.head.stepping_groups)
    return tuple(box for group in groups for box in boxes(group, ()))


def _awaits_device(call: Call) -> bool:
    """The wait for the device fills a healthy profile, and would crowd out all other boxes."""
    return call.gpu_busy is None and roles.runs_device(call.stack[-1])


def _change(base: float, head: float, ratio: float) -> Literal["new", "grew", "shrank"] | None:
    if z_score(base, head, ratio * MARKED_RATIO) >= MARKED_Z_SCORE:
        return "grew" if base else "new"
    return "shrank" if z_score(base, head, ratio / MARKED_RATIO) <= -MARKED_Z_SCORE else None
