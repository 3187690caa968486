"""Add results to what one commit has already, so that a second import changes nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from statistics import median
from typing import NamedTuple

from dashboard.models import ImportedResult


class Figure(NamedTuple):
    value: float
    # Empty where the value was measured once.
    rounds: list[float]

    @property
    def values(self) -> list[float]:
        return self.rounds or [self.value]


def merged(stored: Mapping[str, Figure], results: Iterable[ImportedResult]) -> dict[str, Figure]:
    """The figure of each metric that the results hold. A result not seen before is a new round."""
    figures = dict(stored)
    unmatched = defaultdict(Counter[float], {name: Counter(f.values) for name, f in stored.items()})
    touched: set[str] = set()
    for result in results:
        given = {n: Figure(value, result.rounds.get(n, [])) for n, value in result.metrics.items()}
        counts = {name: Counter(given[name].values) for name in given.keys() & stored.keys()}
        # Judged by all its metrics at once: two runs may well agree on one, such as 0% failed.
        is_known = all(count <= unmatched[name] for name, count in counts.items())
        for name, figure in given.items():
            if is_known and name in stored:
                unmatched[name] -= counts[name]
            elif name in figures:
                rounds = [*figures[name].values, *figure.values]
                figures[name] = Figure(median(rounds), rounds)
            else:
                figures[name] = figure
        touched |= given.keys()
    return {name: figures[name] for name in sorted(touched)}
