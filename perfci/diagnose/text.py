"""A diagnosis as lines of plain text, for terminals and mail."""

from perfci.diagnose.time_account import LABELS, leading_part
from perfci.wire.diagnosis import (
    Diagnosis,
    Gap,
    KernelRow,
    RankKernels,
    StackDifference,
    TimePartName,
)

NO_CAUSE = "No known cause fits."
MAX_LINES_PER_LIST = 5
MAX_VALUES = 12

_WHERE: dict[TimePartName, str] = {
    "outside-engine": "outside the engine: look at routers, proxies and the HTTP server",
    "api-server": "in the engine's API server: look at that process's stacks",
    "queueing": "in the queue: look at the engine's limits and its KV cache",
    "prefill": "in prefill: look at prefix hits, batch limits and kernels",
    "first-token": "before the first token: look at limits, prefix hits and dispatch",
    "device": "on the device: look at kernels, and at how many steps a token takes",
    "host": "the device waiting for the host: look at the stacks",
    "decode": "after the first token: look at the stacks and the kernels",
}


def diagnosis_lines(diagnosis: Diagnosis) -> list[str]:
    base, head = diagnosis.base, diagnosis.head
    lines = _account(diagnosis)
    if not diagnosis.causes:
        lines.append(no_cause(diagnosis))
    for index, cause in enumerate(diagnosis.causes):
        lines.append(f"{diagnosis.label_of(index)}: {cause.summary} [{cause.kind}]")
        lines += [f"  {line}" for line in cause.evidence]
        if cause.advice:
            lines.append(f"  Try: {cause.advice}")
    whole = "a process's instructions" if diagnosis.counted else "a thread's time"
    lines += _section(
        f"Top differences, as shares of {whole} ({base.name} -> {head.name})",
        [_difference(difference) for difference in diagnosis.differences],
    )
    for rank in diagnosis.kernels:
        if rank is diagnosis.kernels[0] or any(row.change for row in rank.kernels):
            title = f"{kernels_title(rank)} ({base.name} -> {head.name})"
            lines += _section(title, [_kernel(row) for row in rank.kernels[:MAX_LINES_PER_LIST]])
    for side in (base, head):
        if side.gpu_idle_pct is not None:
            lines += ["", f"GPU idle in {side.name}: {side.gpu_idle_pct:.2f}%"]
            lines += [f"  {gap.length_ms:,.3f} ms gap: {ran_in(gap)}" for gap in side.longest_gaps]
    tables = {
        "Engine facts": diagnosis.engine,
        "Settings": diagnosis.settings,
        "Packages": diagnosis.packages,
    }
    for title, values in tables.items():
        changes = [f"{v.name}: {v.base or 'none'} -> {v.head or 'none'}" for v in values]
        lines += _section(f"{title} that differ ({base.name} -> {head.name})", changes, MAX_VALUES)
    if diagnosis.notes:
        lines += ["", *(f"Note: {note}" for note in diagnosis.notes)]
    # Names come from profiles, and must not steer a terminal or break a line.
    return ["".join(c if c.isprintable() else "?" for c in line) for line in lines]


def no_cause(diagnosis: Diagnosis) -> str:
    return NO_CAUSE if diagnosis.slower else "No clear difference was found."


def account_summary(diagnosis: Diagnosis) -> str:
    """Say which part of the time grew, and so which evidence matters."""
    parts, base, head = diagnosis.time_parts, diagnosis.base.name, diagnosis.head.name
    base_ms, head_ms = sum(p.base_ms for p in parts), sum(p.head_ms for p in parts)
    sentence = (
        f"Under the profilers, the mean {diagnosis.time_per} took {milliseconds(base_ms)} in "
        f"{base} and {milliseconds(head_ms)} in {head}."
    )
    if part := leading_part(parts):
        sentence += f" Most of the added time is {_WHERE[part.name]}."
    if diagnosis.simulated:
        sentence += " The device was simulated."
    return sentence


def milliseconds(value: float) -> str:
    if value >= 100:
        return f"{value:,.0f} ms"
    return f"{value:.1f} ms" if value >= 10 else f"{value:.2f} ms"


def _account(diagnosis: Diagnosis) -> list[str]:
    if not diagnosis.time_parts:
        return []
    width = max(len(LABELS[part.name]) for part in diagnosis.time_parts)
    rows = [
        f"  {LABELS[part.name]:<{width}}  {milliseconds(part.base_ms):>9} -> "
        f"{milliseconds(part.head_ms):>9}"
        for part in diagnosis.time_parts
    ]
    return [account_summary(diagnosis), *rows, ""]


def kernels_title(rank: RankKernels) -> str:
    of_rank = "" if rank.rank is None else f" of rank {rank.rank}"
    return f"Kernels{of_rank}, {'for each step' if rank.per_step else 'over the whole trace'}"


def _kernel(row: KernelRow) -> str:
    remarks = [row.kernel_class, f"{row.base_calls:g} -> {row.head_calls:g} calls", row.change]
    times = f"{row.base_ms:8.3f} -> {row.head_ms:8.3f} ms"
    return f"{times}  {row.readable_name}: {', '.join(filter(None, remarks))}"


def ran_in(gap: Gap) -> str:
    return " > ".join(gap.stack) or "nothing that the trace recorded"


def _difference(found: StackDifference) -> str:
    remarks: list[str] = [found.change]
    if found.touched:
        remarks.append("changed by the diff")
    if not found.clear:
        remarks.append("new caller" if found.change == "moved" else "within noise")
    place = f"{found.function} ({found.file})" if found.file else found.function
    return f"{found.base_pct:5.1f}% -> {found.head_pct:5.1f}%  {place}: {', '.join(remarks)}"


def _section(title: str, items: list[str], most: int = MAX_LINES_PER_LIST) -> list[str]:
    if not items:
        return []
    shown = items[:most]
    if len(items) > most:
        shown.append(f"and {len(items) - most} more")
    return ["", f"{title}:", *(f"  {item}" for item in shown)]
