"""Withdraw an import, or let it replace the earlier ones. Both are safe to repeat."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from django.db.models import Exists, OuterRef, ProtectedError

from dashboard.imports.points import Destination, apply_changes, changes_in
from dashboard.imports.unconfirmed import review_imported, withdraw_unfounded_alerts
from dashboard.models import Import, Point, Testbed
from dashboard.scheduling.write_turns import taking_turns
from perfci.formats.placing import IMPORTED

_COMMITS_PER_TRANSACTION = 100


def withdraw_import(origin: Import) -> list[int]:
    """Points become what the other imports say. Return the ids of the alerts that went with it."""
    project = origin.project
    destinations = _rebuild_points(origin, withdrawing=True)
    for destination in taking_turns(destinations):
        with project.locked():
            has_points = Exists(Point.objects.filter(series=OuterRef("pk")))
            project.series.filter(~has_points, **destination.filters).delete()
    withdrawn = withdraw_unfounded_alerts(project, destinations)
    review_imported(project, destinations, is_correction=True)
    origin.delete()
    forget_unused_testbeds()
    return withdrawn


def replace_earlier_imports(origin: Import) -> None:
    origin.replaces = True
    origin.save(update_fields=["replaces"])
    destinations = _rebuild_points(origin, withdrawing=False)
    review_imported(origin.project, destinations, is_correction=True)


def forget_unused_testbeds() -> None:
    """Those that imports named. A worker's stays, for its next run."""
    for testbed in Testbed.objects.filter(hardware_json__isnull=True, series=None):
        with suppress(ProtectedError):
            testbed.delete()


def _rebuild_points(origin: Import, *, withdrawing: bool) -> list[Destination]:
    project = origin.project
    commits: defaultdict[Destination, set[int]] = defaultdict(set)
    rows = origin.results.values_list("scenario", "fingerprint", "testbed__name", "commit")
    for scenario, fingerprint, testbed, commit in rows:
        commits[Destination(scenario, fingerprint, testbed)].add(commit)
    for destination, some in taking_turns(_in_parts(commits)):
        with project.locked():
            if withdrawing:
                origin.results.filter(commit__in=some, **destination.filters).delete()
            apply_changes(project, destination, changes_in(project, destination, some))
    # After an interruption, some may have no results left to name them.
    series = project.series.filter(scenario__in=origin.scenarios)
    named = series.values_list("scenario", "fingerprint", "testbed__name").distinct()
    imported = (Destination(*each) for each in named.filter(fingerprint=IMPORTED))
    return list(dict.fromkeys([*commits, *imported]))


def _in_parts(commits: dict[Destination, set[int]]) -> Iterator[tuple[Destination, set[int]]]:
    for destination, own in commits.items():
        ordered = sorted(own)
        for start in range(0, len(ordered), _COMMITS_PER_TRANSACTION):
            yield destination, set(ordered[start : start + _COMMITS_PER_TRANSACTION])
