"""What an import read and did, for the command line, the API and the page alike."""

from collections.abc import Sequence

from pydantic import Field

from perfci.formats.result import BenchmarkResult
from perfci.metrics import METRICS
from perfci.text import count_of
from perfci.wire.base import Value

# A history of thousands of commits is shown by its first few.
RESULTS_SHOWN = 20


class ImportSummary(Value):
    """Counts of points, and the addresses of the alerts that were opened."""

    added: int = 0
    changed: int = 0
    unchanged: int = 0
    removed: int = Field(0, description="Points that a replacement has no figure for.")
    pooled: int = Field(0, description="Points that had an import already, and now show both.")
    alerts: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    renamed: dict[str, str] = Field({}, description="Scenarios kept apart from earlier imports'.")
    import_id: int | None = Field(None, description="Null where nothing was stored.")

    @property
    def sentence(self) -> str:
        if not (self.added or self.changed or self.removed):
            return f"Nothing changed: {count_of(self.unchanged, 'point')} already there."
        removed = f"{self.removed:,} removed, " if self.removed else ""
        others = f"{self.changed:,} changed, {removed}{self.unchanged:,} already there"
        return f"{count_of(self.added, 'point')} added, {others}."


def figures_of(result: BenchmarkResult) -> list[tuple[str, str]]:
    """List each metric's label, and its value with its unit."""
    is_overhead = result.role == "overhead"
    return [
        (METRICS[name].label, f"{value:,.2f} {'%' if is_overhead else METRICS[name].unit}")
        for name, value in result.metrics.items()
    ]


def place_of(result: BenchmarkResult) -> str:
    commit = f" at {result.commit[:12]}" if result.commit else ""
    return f'{result.role} of "{result.scenario}" on testbed "{result.testbed}"{commit}'


def notes_of(results: Sequence[BenchmarkResult]) -> list[str]:
    """Give each note once, with the first result that it is about."""
    sources: dict[str, list[str]] = {}
    for result in results:
        for note in result.notes:
            sources.setdefault(note, []).append(result.source)
    notes = [
        f"{first}{f' and {len(others):,} more' if others else ''}: {note}"
        for note, (first, *others) in sources.items()
    ]
    left_out = len(notes) - RESULTS_SHOWN
    return [*notes[:RESULTS_SHOWN], f"And {left_out:,} more notes."] if left_out > 1 else notes
