"""The function that makes the server take longer to start."""

from collections.abc import Iterator

from perfci.diagnose import roles
from perfci.diagnose.amounts import totals
from perfci.diagnose.causes.case import Case
from perfci.diagnose.frames import Frame, Stack
from perfci.diagnose.stacks.hotspot import hotspot
from perfci.diagnose.stacks.profile import Profile, read_stacks
from perfci.errors import BadInput
from perfci.wire.diagnosis import Cause

MIN_GROWTH = 0.05
_MODULE = "<module>"
_MAIN_THREAD_ROOTS = (_MODULE, "_run_module_as_main")


def slower_startup(case: Case) -> Iterator[Cause]:
    base_s, head_s = case.base.startup_s, case.head.startup_s
    if not (base_s and head_s and case.base.startup_stacks and case.head.startup_stacks):
        return
    if head_s < (1 + MIN_GROWTH) * base_s:
        return
    try:
        base, head = read_stacks(case.base.startup_stacks), read_stacks(case.head.startup_stacks)
    except BadInput:
        # A very long start-up exceeds a profile's size limits. The other rules still run.
        return
    ratio = base.sample_s / head.sample_s
    found = hotspot(_main_threads(base), _main_threads(head), ratio, roles.is_utility)
    added_s = (found.head - found.base) * head.sample_s if found else 0
    if found and added_s >= (head_s - base_s) / 3:
        name = found.function.name
        spent = (f"{samples * head.sample_s:.1f} s" for samples in (found.base, found.head))
        yield Cause(
            kind="slower-startup",
            headline=f"{name} slows start-up",
            summary=f"Start-up spends {added_s:.1f} s longer in {name}.",
            function=name,
            evidence=(
                case.contrast("Start-up", f"{base_s:.1f} s", f"{head_s:.1f} s"),
                case.contrast(f"{name} ({found.function.file})", *spent),
            ),
            advice="Do this work later, or keep its result between launches.",
        )


def _main_threads(profile: Profile) -> dict[Stack, float]:
    """Keep only working main threads. Other threads and waits merely last as long as start-up."""
    return totals(
        (tuple(map(_named, sample.stack)), count)
        for sample, count in profile.counts.items()
        if sample.stack[0].name in _MAIN_THREAD_ROOTS
        and not (roles.waits(sample.stack[-1]) and roles.is_library(sample.stack[-1]))
    )


def _named(frame: Frame) -> Frame:
    return Frame(f"importing {frame.file}", frame.file) if frame.name == _MODULE else frame
