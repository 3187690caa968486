"""A diagnosis as lines of plain text, for terminals and mail."""

from perfci.wire.diagnosis import Diagnosis, Gap, StackDifference

NO_CAUSE = "No known cause fits."
MAX_LINES_PER_LIST = 5


def diagnosis_lines(diagnosis: Diagnosis) -> list[str]:
    base, head = diagnosis.base, diagnosis.head
    lines = [] if diagnosis.causes else [NO_CAUSE]
    for index, cause in enumerate(diagnosis.causes):
        label = "Also" if index else "Cause" if cause.known else "Measured"
        lines.append(f"{label}: {cause.summary} [{cause.kind}]")
        lines += [f"  {line}" for line in cause.evidence]
        lines += [f"  Try: {cause.advice}"] if cause.advice else []
    lines += _section(
        f"Top differences, as shares of a thread's time ({base.name} -> {head.name})",
        [_difference(difference) for difference in diagnosis.differences],
    )
    for side in (base, head):
        if side.gpu_idle_pct is not None:
            lines += ["", f"GPU idle in {side.name}: {side.gpu_idle_pct:.2f}%"]
            lines += [f"  {gap.length_ms:,.3f} ms gap: {ran_in(gap)}" for gap in side.longest_gaps]
    for title, values in (("Settings", diagnosis.settings), ("Packages", diagnosis.packages)):
        changes = [f"{v.name}: {v.base or 'none'} -> {v.head or 'none'}" for v in values]
        lines += _section(f"{title} that differ ({base.name} -> {head.name})", changes)
    if diagnosis.notes:
        lines += ["", *(f"Note: {note}" for note in diagnosis.notes)]
    # Names come from profiles, and must not steer a terminal or break a line.
    return ["".join(c if c.isprintable() else "?" for c in line) for line in lines]


def ran_in(gap: Gap) -> str:
    return " > ".join(gap.stack) or "nothing that the trace recorded"


def _difference(found: StackDifference) -> str:
    remarks: list[str] = [found.change]
    remarks += ["changed by the diff"] if found.touched else []
    remarks += [] if found.clear else ["within noise" if found.change != "moved" else "new caller"]
    place = f"{found.function} ({found.file})" if found.file else found.function
    return f"{found.base_pct:5.1f}% -> {found.head_pct:5.1f}%  {place}: {', '.join(remarks)}"


def _section(title: str, items: list[str]) -> list[str]:
    if not items:
        return []
    rest = len(items) - MAX_LINES_PER_LIST
    shown = items[:MAX_LINES_PER_LIST] + ([f"and {rest} more"] if rest > 0 else [])
    return ["", f"{title}:", *(f"  {item}" for item in shown)]
