"""Causes that instruction counts show: the function whose own work grew, or moved into the gap."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, takewhile

from perfci.diagnose import roles
from perfci.diagnose.amounts import largest, totals
from perfci.diagnose.causes.case import Case
from perfci.diagnose.causes.functions import LOST_OVERLAP, RPC_OVERHEAD, RULES, SYNCHRONOUS_OUTPUT
from perfci.diagnose.counts import Calls, WindowCounts
from perfci.diagnose.frames import Frame, Stack, is_runtime
from perfci.metrics import GAP_INSTRUCTIONS, ROLE_LABELS, STEP_INSTRUCTIONS, Role
from perfci.wire.diagnosis import Cause, StackDifference

# Two launches of the same code differ by less than this share of a process's work.
LEAST_GROWTH = 0.01
# A function below this share of the largest growth is listed, but is not called a cause.
LEAST_RELATIVE_GROWTH = 0.25
# A caller that makes this many calls to a function for each of its own is a loop around it.
LOOP_CALLS = 10
MAX_CAUSES, MAX_DIFFERENCES, CALLERS_SHOWN = 3, 10, 4

_COLLECTOR = Frame("garbage collection")
# These run whatever is due, so their work is not that of the function which started them.
_DISPATCHERS = ("asyncio", "threading", "concurrent", "socketserver", "http", "multiprocessing")
_ADVICE = {rule.kind: rule.advice for rule in RULES}


@dataclass
class _Function:
    """Figures are for each output token, so that windows of unequal length compare."""

    own: float = 0
    in_gaps: float = 0
    calls: float = 0
    # Own work by the function's first line, since two classes of a file can share a method's name.
    by_line: Counter[int] = field(default_factory=Counter)
    by_callers: Counter[Stack] = field(default_factory=Counter)
    # The part of its own work that lies in the standard library's or in nameless functions.
    by_helper: Counter[Frame] = field(default_factory=Counter)


class _Work:
    """The work of all the processes that have one role, by function."""

    def __init__(self, counts: WindowCounts, role: Role) -> None:
        self.role, self.tokens = role, counts.output_tokens
        self.python: defaultdict[Frame, _Function] = defaultdict(_Function)
        self.native: defaultdict[Frame, _Function] = defaultdict(_Function)
        self.gaps_by_stack: Counter[Stack] = Counter()
        for process in counts.processes:
            if process.role == role:
                self._add(self.python, process.python)
                self._add(self.native, process.native)
        self.total = sum(function.own for function in self.python.values())

    def _add(self, functions: defaultdict[Frame, _Function], rows: Sequence[Calls]) -> None:
        stacks: list[Stack] = []
        # For each row, the row of the function to which its work is charged.
        owners: list[int] = []
        for place, row in enumerate(rows):
            frame, caller = Frame(row.name, row.file), row.caller
            stacks.append((frame,) if caller is None else (*stacks[caller], frame))
            is_helper = caller is not None and _only_helps(frame, stacks[caller][-1])
            owners.append(owners[caller] if caller is not None and is_helper else place)
            stack, own = stacks[owners[place]], row.instructions / self.tokens
            function = functions[stack[-1]]
            function.own += own
            function.in_gaps += row.in_gaps / self.tokens
            function.by_line[rows[owners[place]].line] += row.instructions
            function.by_callers[stack[:-1]] += row.instructions
            if is_helper:
                function.by_helper[frame] += row.instructions
            else:
                function.calls += row.calls / self.tokens
            self.gaps_by_stack[stack] += row.in_gaps


def _only_helps(frame: Frame, caller: Frame) -> bool:
    if frame.name.startswith("<"):
        return frame.file == caller.file or is_runtime(Frame("", frame.file))
    return is_runtime(frame) and frame.package not in _DISPATCHERS


@dataclass(frozen=True)
class _Growth:
    frame: Frame
    base: _Function
    head: _Function
    sides: tuple[_Work, _Work]

    @property
    def added(self) -> float:
        return self.head.own - self.base.own

    @property
    def share(self) -> float:
        """Return the added work as a share of all that its process did in base."""
        return self.added / (self.sides[0].total or self.sides[1].total)

    @property
    def callers(self) -> Stack:
        """Return the chain of callers under which it grew most."""
        scale = self.sides[1].tokens / self.sides[0].tokens
        before = self.base.by_callers
        return largest({s: n - scale * before[s] for s, n in self.head.by_callers.items()})

    @property
    def native_added(self) -> dict[Frame, float]:
        """Return the work that was added in each native function of the process."""
        base, head = (side.native for side in self.sides)
        return {f: each.own - (base[f].own if f in base else 0) for f, each in head.items()}

    @property
    def line(self) -> int:
        return largest(self.head.by_line)

    @property
    def calls(self) -> tuple[int, int]:
        """Return both sides' calls for head's number of tokens."""
        tokens = self.sides[1].tokens
        return round(self.base.calls * tokens), round(self.head.calls * tokens)


def counted_causes(
    case: Case, base: WindowCounts, head: WindowCounts
) -> tuple[list[Cause], list[StackDifference]]:
    """Return the causes, the likeliest first, and the functions that grew most."""
    if not (base.output_tokens and head.output_tokens):
        return [], []
    works = {role: (_Work(base, role), _Work(head, role)) for role in ROLE_LABELS}
    growths = [
        growth
        for before, after in works.values()
        if after.total > (1 + LEAST_GROWTH) * before.total
        for growth in _growths((before, after))
    ]
    # One more collection falls into some windows by chance, so the collector needs a clear lead.
    growths.sort(key=lambda growth: -growth.share / (2 if growth.frame == _COLLECTOR else 1))
    leading = [each for each in growths if each.share >= LEAST_RELATIVE_GROWTH * growths[0].share]
    causes = [_added_work(case, each) for each in _worst_first(leading)[:MAX_CAUSES]]
    before, after = base.metrics(), head.metrics()
    added_gap = after.get(GAP_INSTRUCTIONS, 0) - before.get(GAP_INSTRUCTIONS, float("inf"))
    if added_gap > LEAST_GROWTH * before.get(STEP_INSTRUCTIONS, 0):
        role = next(each.role for each in head.processes if each.steps)
        stepping = next(each.role for each in base.processes if each.steps)
        gaps = f"{before[GAP_INSTRUCTIONS]:,.0f}", f"{after[GAP_INSTRUCTIONS]:,.0f}"
        figures = case.contrast("Instructions between two steps", *gaps)
        moved = _moved_work((works[stepping][0], works[role][1]), figures)
        leads = not leading or added_gap > leading[0].share * before[STEP_INSTRUCTIONS]
        causes = [*moved, *causes] if leads else [*causes, *moved]
    return causes, [_difference(case, each, each in leading) for each in growths[:MAX_DIFFERENCES]]


def _worst_first(growths: list[_Growth]) -> list[_Growth]:
    """A verdict names the process that grew most, so that process's cause must lead."""

    def of_its_process(growth: _Growth) -> float:
        base, head = growth.sides
        return head.total / (base.total or head.total / 2)

    first = max(growths, key=of_its_process, default=None)
    return sorted(growths, key=lambda growth: growth is not first)


def _growths(sides: tuple[_Work, _Work]) -> list[_Growth]:
    base, head = sides
    python = list(_grown(sides, base.python, head.python))
    # Work under no Python function, or under one that only started it, belongs to native code.
    native = sum(each.added for each in python if _hands_over(each))
    if python and native > sum(each.added for each in python) / 2:
        return list(_grown(sides, base.native, head.native))
    return _with_library_loops([each for each in python if each.frame.name])


def _with_library_loops(growths: list[_Growth]) -> list[_Growth]:
    """A library's function that is only called more often works for the loop that calls it."""
    by_frame = {growth.frame: growth for growth in growths}
    for growth in growths:
        frame, head = growth.frame, growth.sides[1].python
        loops = [
            caller
            for caller in growth.callers
            if caller.package == frame.package
            and LOOP_CALLS * head[caller].calls < growth.head.calls
        ]
        is_only_more_calls = growth.head.calls > 2 * growth.base.calls
        if roles.is_library(frame) and is_only_more_calls and loops and loops[-1] in by_frame:
            loop = by_frame[loops[-1]]
            grown = replace(loop.head, own=loop.head.own + by_frame.pop(frame).added)
            by_frame[loop.frame] = replace(loop, head=grown)
    return list(by_frame.values())


def _hands_over(growth: _Growth) -> bool:
    """Tell whether the function's added work was really done by native code that it started."""
    interpreted = sum(n for f, n in growth.native_added.items() if f.name.startswith("_PyEval"))
    is_running_on = growth.calls[1] <= 1 and interpreted < growth.added / 100
    return not growth.frame.name or is_running_on


def _grown(
    sides: tuple[_Work, _Work], base: Mapping[Frame, _Function], head: Mapping[Frame, _Function]
) -> Iterator[_Growth]:
    gone = {frame: function for frame, function in base.items() if frame not in head}
    for frame, function in sorted(head.items(), key=lambda item: -item[1].own):
        before = base.get(frame) or _earlier_self(frame, function, gone)
        if function.own - before.own > LEAST_GROWTH / 10 * sides[0].total:
            yield _Growth(frame, before, function, sides)


def _earlier_self(frame: Frame, function: _Function, gone: dict[Frame, _Function]) -> _Function:
    """A function that was moved or renamed keeps its name or its number of calls."""
    alike = [
        each
        for each, old in gone.items()
        if each.name == frame.name or abs(old.calls - function.calls) <= function.calls / 50
    ]
    if not alike:
        return _Function()
    return gone.pop(min(alike, key=lambda each: abs(gone[each].own - function.own)))


def _added_work(case: Case, growth: _Growth) -> Cause:
    frame, callers, process = growth.frame, growth.callers, ROLE_LABELS[growth.sides[1].role]
    name, kind = frame.name or f"unnamed code in {frame.basename}", _kind_of(frame, callers)
    caller = _responsible_caller(growth)
    called_by = f", called by {caller.name}," if caller else ""
    own = f"{growth.base.own:,.0f}", f"{growth.head.own:,.0f}"
    evidence = [case.contrast("Its own instructions for each token", *own)]
    if any(growth.calls):
        calls = f"{growth.calls[0]:,}", f"{growth.calls[1]:,}"
        evidence.append(case.contrast(f"Its calls for {growth.sides[1].tokens:,} tokens", *calls))
    if callers:
        evidence.append(f"In {case.sides[1].name}: {' > '.join(_names((*callers, frame)))}")
    if inner := _inner_function(growth):
        evidence.append(f"Most of the added work is in {inner}.")
    for changed in (each for each in (frame, caller) if each and case.touched(each)):
        evidence.append(f"The diff changes {changed.name}.")
    more_often = growth.head.calls > (1 + LEAST_GROWTH) * growth.base.calls
    return Cause(
        kind=kind,
        headline=f"more work in {name}",
        summary=f"{name}{_place(frame, growth.line)}{called_by} adds "
        f"{100 * growth.share:,.1f}% to the {process}'s instructions.",
        function=frame.name or None,
        file=frame.file or None,
        line=growth.line or None,
        calls=growth.calls,
        evidence=tuple(evidence),
        advice=_advice(growth, caller if more_often else None),
    )


def _advice(growth: _Growth, caller: Frame | None) -> str:
    if growth.frame == _COLLECTOR:
        return "Look for objects that are now made, or kept, for each token."
    if not growth.frame.name:
        return "Build it with its symbols, so that the function can be named."
    if caller:
        return f"It runs more often, so read what changed in {caller.name}."
    return "Read what changed in this function, and in the size of what it is given."


def _kind_of(frame: Frame, callers: Stack) -> str:
    if frame == _COLLECTOR:
        return "gc-pauses"
    if roles.transports(frame):
        return RPC_OVERHEAD
    return "scheduler-time" if any(map(roles.schedules, (*callers, frame))) else "slower-function"


def _responsible_caller(growth: _Growth) -> Frame | None:
    """Return the caller at which added calls start, or else the nearest that is no library's."""
    base, head = (side.python for side in growth.sides)
    # What lies above an event loop only started it.
    own = takewhile(lambda frame: frame.package not in _DISPATCHERS, reversed(growth.callers))
    callers = [frame for frame in own if not is_runtime(frame)]

    def runs_more_often(frame: Frame) -> bool:
        return frame not in base or head[frame].calls > (1 + LEAST_GROWTH) * base[frame].calls

    if growth.frame in head and runs_more_often(growth.frame):
        callers = [frame for frame in callers if not runs_more_often(frame)] or callers
    return next((frame for frame in callers if not roles.is_library(frame)), None) or next(
        iter(callers), None
    )


def _inner_function(growth: _Growth) -> str | None:
    """Name the helper, or else the native function, that holds most of the added work."""
    base, head = growth.sides
    if growth.frame not in head.python:
        return None
    helpers = {
        frame: count / head.tokens - growth.base.by_helper[frame] / base.tokens
        for frame, count in growth.head.by_helper.items()
    }
    native = {
        f: n for f, n in growth.native_added.items() if f.name and not f.name.startswith("_PyEval")
    }
    for added in (helpers, native):
        if added and added[largest(added)] > growth.added / 2:
            return f"{largest(added).name} ({largest(added).basename})"
    return None


def _moved_work(sides: tuple[_Work, _Work], figures: str) -> list[Cause]:
    """Work that was only added between steps is explained by the function that grew."""
    base, head = sides
    moved = {}
    for frame, function in head.python.items():
        before = base.python.get(frame, _Function())
        moved[frame] = min(function.in_gaps - before.in_gaps, before.own - before.in_gaps)
    whole = sum(amount for amount in moved.values() if amount > 0)
    before_gaps, gaps = (sum(each.in_gaps for each in side.python.values()) for side in sides)
    if whole < max(LEAST_GROWTH * base.total, (gaps - before_gaps) / 2):
        return []
    # The outermost function that handles outputs stands for all that it calls.
    by_handler = totals(
        (handler, moved[stack[-1]] * count / head.tokens / head.python[stack[-1]].in_gaps)
        for stack, count in head.gaps_by_stack.items()
        if count and (handler := next(filter(_handles_output, stack), None))
    )
    is_output = by_handler and by_handler[largest(by_handler)] >= LEAST_RELATIVE_GROWTH * whole
    frame = largest(by_handler if is_output else moved)
    growth = _Growth(frame, base.python.get(frame, _Function()), head.python[frame], sides)
    kind = SYNCHRONOUS_OUTPUT if is_output else LOST_OVERLAP
    headline = "output processing is synchronous"
    return [
        Cause(
            kind=kind,
            headline=headline if is_output else f"{frame.name} now blocks the next step",
            summary=f"{frame.name}{_place(frame, growth.line)} now runs between steps, while the "
            "device waits. It used to run during a step.",
            function=frame.name,
            file=frame.file or None,
            line=growth.line or None,
            calls=growth.calls,
            evidence=(figures, f"It runs as: {' > '.join(_names((*growth.callers, frame)))}"),
            advice="Let outputs be processed during the next step: turn asynchronous scheduling "
            "back on, or in vLLM 0.6 give the scheduler its output callback."
            if is_output
            else _ADVICE[LOST_OVERLAP],
        )
    ]


def _handles_output(frame: Frame) -> bool:
    return roles.handles_output(frame) and not is_runtime(frame)


def _difference(case: Case, growth: _Growth, clear: bool) -> StackDifference:
    whole = growth.sides[1].total
    return StackDifference(
        change="grew" if growth.base.own else "new",
        function=growth.frame.name or "unnamed code",
        file=growth.frame.file,
        thread=f"the {ROLE_LABELS[growth.sides[1].role]}",
        base_pct=round(100 * growth.base.own / whole, 2),
        head_pct=round(100 * growth.head.own / whole, 2),
        head_callers=_names(growth.callers),
        touched=case.touched(growth.frame),
        clear=clear,
    )


def _names(stack: Stack) -> tuple[str, ...]:
    """A chain of wrappers or constructors would fill the line with one name."""
    names = [name for name, _ in groupby(frame.name for frame in stack)]
    return tuple(names[-CALLERS_SHOWN - 1 :])


def _place(frame: Frame, line: int) -> str:
    if not (frame.file and frame.name):
        return ""
    return f" ({frame.file}:{line})" if line else f" ({frame.basename})"
