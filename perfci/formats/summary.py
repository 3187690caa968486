"""What an import read and did, for the command line, the API and the page alike."""

from collections.abc import Sequence

from perfci.formats.result import Result
from perfci.metrics import METRICS
from perfci.wire.base import Value

# A history of thousands of commits is shown by its first few.
RESULTS_SHOWN = 20


class Stored(Value):
    """Counts of points, and the addresses of the alerts that were opened."""

    added: int = 0
    changed: int = 0
    unchanged: int = 0
    alerts: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def sentence(self) -> str:
        if not self.added and not self.changed:
            return f"Nothing changed: {_points(self.unchanged)} already there."
        others = f"{self.changed:,} changed, {self.unchanged:,} already there"
        return f"{_points(self.added)} added, {others}."


def figures_of(result: Result) -> list[tuple[str, str]]:
    """Each metric's label, and its value with its unit."""
    return [
        (metric.label, f"{value:,.2f} {'%' if result.role == 'overhead' else metric.unit}")
        for name, value in result.metrics.items()
        if (metric := METRICS[name])
    ]


def place_of(result: Result) -> str:
    commit = f" at {result.commit[:12]}" if result.commit else ""
    return f'{result.role} of "{result.scenario}" on testbed "{result.testbed}"{commit}'


def notes_of(results: Sequence[Result]) -> list[str]:
    """Each note once, with the first result that it is about."""
    sources: dict[str, list[str]] = {}
    for result in results:
        for note in result.notes:
            sources.setdefault(note, []).append(result.source)
    return [
        f"{first}{f' and {len(others):,} more' if others else ''}: {note}"
        for note, (first, *others) in sources.items()
    ]


def _points(count: int) -> str:
    return "1 point" if count == 1 else f"{count:,} points"
