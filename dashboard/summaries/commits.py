"""Find stored commits, and lay what was measured at them side by side."""

import re
from collections import defaultdict
from dataclasses import dataclass

from django.http import Http404

from dashboard.models import Commit, Point, Project, Series
from perfci.errors import BadInput
from perfci.metrics import METRICS


@dataclass(frozen=True)
class Figures:
    """One version of one scenario on one testbed."""

    scenario: str
    testbed: str
    # By metric, then by role. The watched metrics come first.
    values: dict[str, dict[str, float]]
    watched: tuple[str, ...]


def stored_commit(project: Project, name: str) -> Commit:
    """By the start of its SHA, or by the watched branch's name. Git is not asked."""
    if name == project.options.branch and (tip := project.tip()):
        return tip
    start = name.lower()
    # A range, since LIKE would not use the index.
    matches = project.commits.filter(sha__gte=start, sha__lt=f"{start}g")
    found = list(matches[:2]) if re.fullmatch("[0-9a-f]{4,64}", start) else []
    if not found:
        raise Http404(f'{project.name} has no stored commit "{name}".')
    if len(found) > 1:
        raise BadInput(f'several commits start with "{name}". Give more of the SHA.')
    return found[0]


def figures_at(project: Project, commit: Commit) -> dict[tuple[str, str, str], Figures]:
    """By scenario, testbed and fingerprint."""
    rows = Point.objects.filter(commit=commit).values_list(
        *("series__scenario", "series__testbed__name", "series__fingerprint"),
        *("series__metric", "series__role", "value"),
    )
    grounds: dict[tuple[str, str, str], dict[str, dict[str, float]]] = defaultdict(dict)
    for scenario, testbed, fingerprint, metric, role, value in rows:
        grounds[scenario, testbed, fingerprint].setdefault(metric, {})[role] = value
    figures = {}
    for ground, values in sorted(grounds.items()):
        known = project.suite.scenarios.get(ground[0])
        watched = known.watch if known else tuple(METRICS)
        order = [name for name in (*watched, *METRICS) if name in values]
        figures[ground] = Figures(*ground[:2], {name: values[name] for name in order}, watched)
    return figures


@dataclass(frozen=True)
class Difference:
    """Between two track runs, which were not paired, so it is no verdict."""

    scenario: str
    testbed: str
    metric: str
    base: float
    head: float
    change_pct: float | None


def differences(project: Project, base: Commit, head: Commit) -> list[Difference]:
    """Of the subject's watched metrics, wherever both commits were measured alike."""
    before, found = figures_at(project, base), []
    for ground, after in figures_at(project, head).items():
        for metric in after.watched if ground in before else ():
            sides = (before[ground], after)
            was, now = (each.values.get(metric, {}).get(Series.Role.SUBJECT) for each in sides)
            if was is not None and now is not None:
                change_pct = (now / was - 1) * 100 if was else None
                if metric == "error_rate_pct":
                    change_pct = now - was
                found.append(Difference(*ground[:2], metric, was, now, change_pct))
    return found
