"""Which series, and which commits, a URL asks for."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, time
from itertools import chain, pairwise
from typing import Annotated, Literal

from django.db.models import Exists, Max, OuterRef, Q
from django.http import Http404
from ninja import Field, Schema
from pydantic import AfterValidator

from dashboard.models import Point, Project, Series
from dashboard.summaries.commits import stored_commit
from dashboard.summaries.metrics import natural_key, scenario_order
from dashboard.trends.loading import LAST_POSITION, CommitWindow
from perfci.errors import BadInput
from perfci.formats.placing import IMPORTED
from perfci.metrics import METRICS
from perfci.suite.model import DEFAULT_WATCH
from perfci.suite.problems import unknown

DEFAULT_LAST = 100
Overlay = Literal["scenarios", "testbeds", "percentiles"]

_RANGE_END_HELP = "A commit, a tag, or a date such as 2026-01-31. It is included."
_DATE = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d\d?")


def _is_a_metric(name: str) -> str:
    if name not in METRICS:
        raise ValueError(unknown("metric", name, METRICS))
    return name


QueryText = Annotated[str, Field(max_length=200, pattern=r"^[^\x00]*$")]
MetricName = Annotated[QueryText, AfterValidator(_is_a_metric)]


class TrendQuery(Schema):
    scenario: QueryText | None = None
    metric: MetricName | None = None
    testbed: int | None = Field(None, ge=0, lt=2**63)
    fingerprint: QueryText | None = Field(
        None, description="Of an earlier version of the scenario."
    )
    last: Annotated[int, Field(ge=1, le=LAST_POSITION)] | Literal["all"] = Field(
        DEFAULT_LAST,
        title="Range",
        description="How many measured commits, where there is no `from` or `to`.",
    )
    start: QueryText | None = Field(None, alias="from", description=_RANGE_END_HELP)
    end: QueryText | None = Field(None, alias="to", description=_RANGE_END_HELP)
    overlay: Overlay | None = Field(None, description="Lines to lay over the subject's.")


@dataclass(frozen=True)
class Selection:
    """The series of one version of one scenario on one testbed, and what else could be chosen."""

    series: list[Series]
    metric: str
    watched: tuple[str, ...]
    scenarios: list[str]
    testbeds: dict[int, str]
    # Each fingerprint has a label for the form's list.
    fingerprints: dict[str, str]
    # When each of the project's scopes last changed, since an overlay may draw any of them.
    updates: tuple[datetime, ...]

    @property
    def scope(self) -> dict[str, str | int]:
        """The query parameters that select it."""
        one = self.series[0]
        return {"scenario": one.scenario, "testbed": one.testbed_id, "fingerprint": one.fingerprint}

    @property
    def measured(self) -> set[str]:
        return {each.metric for each in self.series}

    @property
    def metrics(self) -> list[str]:
        """The metrics to choose from. The chosen one is among them, even if it has no series."""
        measured = {*self.measured, self.metric}
        return [name for name in dict.fromkeys([*self.watched, *METRICS]) if name in measured]

    def of(self, metric: str, *, overhead: bool = False) -> list[Series]:
        """Return the series of the subject and the reference, or that of the overhead."""
        own = [each for each in self.series if each.metric == metric]
        return [each for each in own if (each.role == Series.Role.OVERHEAD) == overhead]


def select(project: Project, query: TrendQuery) -> Selection | None:
    """Return None until the scenario has a point. Choices left out default to the latest."""
    scopes = list(
        project.series.values("scenario", "fingerprint", "testbed", "testbed__name")
        .annotate(moved_at=Max("updated_at"))
        .order_by("-moved_at")
    )
    updates = tuple(each["moved_at"] for each in scopes)
    measured = {each["scenario"] for each in scopes}
    suite = project.suite
    scenarios = [
        *sorted(suite.scenarios, key=scenario_order(project)),
        *sorted(measured - suite.scenarios.keys(), key=natural_key),
    ]
    if query.scenario and query.scenario not in scenarios:
        raise Http404(unknown("scenario", query.scenario, scenarios))
    name = query.scenario or next((each for each in scenarios if each in measured), None)
    scopes = [each for each in scopes if each["scenario"] == name]
    if not scopes:
        return None
    scenario = suite.scenarios.get(name or "")
    current = project.fingerprint_of(name or "")
    by_name = sorted(scopes, key=lambda each: natural_key(each["testbed__name"]))
    testbeds = {each["testbed"]: each["testbed__name"] for each in by_name}
    if query.testbed is not None and not project.series.filter(testbed=query.testbed).exists():
        raise Http404(f"{project.name} has no results on testbed {query.testbed}.")
    # A form that changes the scenario still sends the last one's testbed and fingerprint.
    scopes.sort(
        key=lambda each: (
            each["testbed"] != query.testbed,
            each["fingerprint"] != query.fingerprint,
            each["fingerprint"] != current,
        )
    )
    testbed = scopes[0]["testbed"]
    chosen = project.series.filter(
        scenario=name, testbed=testbed, fingerprint=scopes[0]["fingerprint"], metric__in=METRICS
    )
    series = list(chosen.order_by("-role").select_related("testbed"))
    if not series:
        return None
    watched = scenario.watch if scenario else DEFAULT_WATCH
    known = {each.metric for each in series}
    metric = query.metric or next(each for each in (*watched, *METRICS) if each in known)
    names = {current: "as it is now", IMPORTED: "imported"}
    fingerprints = {
        each["fingerprint"]: names.get(
            each["fingerprint"], f"until {each['moved_at']:%Y-%m-%d %H:%M}"
        )
        for each in scopes
        if each["testbed"] == testbed
    }
    return Selection(series, metric, watched, scenarios, testbeds, fingerprints, updates)


def window_for(project: Project, selection: Selection, query: TrendQuery) -> CommitWindow:
    if query.start or query.end:
        start = _positions_of(project, query.start) if query.start else CommitWindow()
        end = _positions_of(project, query.end) if query.end else CommitWindow()
        if query.start and query.end and start.first > end.last:
            start, end = end, start
        return CommitWindow(start.first, end.last)
    if query.last == "all":
        return CommitWindow()
    series = (selection.of(selection.watched[0]) or selection.series)[0]
    has_point = Exists(Point.objects.filter(series=series, commit=OuterRef("pk")))
    measured = project.branch().filter(has_point)
    before = measured.values_list("position", flat=True)[query.last : query.last + 1]
    return CommitWindow(next(((position or 0) + 1 for position in before), 0))


def _positions_of(project: Project, end: str) -> CommitWindow:
    """`end` is a commit or a day. A day with no commit is an empty window."""
    end = end.strip()
    if _DATE.fullmatch(end):
        return _positions_on(project, end)
    position = stored_commit(project, end).position
    if position is None:
        raise BadInput(f"{end} is not on the branch, so no range can start or end there.")
    return CommitWindow(position, position)


def _positions_on(project: Project, date: str) -> CommitWindow:
    year, month, day = map(int, re.findall(r"\d+", date))
    try:
        midnight = datetime(year, month, day, tzinfo=UTC)
    except ValueError:
        raise BadInput(f"{date} is not a date. Write one as 2026-01-31.") from None
    day_end = datetime.combine(midnight, time.max, UTC)
    first = _first_position(project, Q(committed_at__gte=midnight))
    return CommitWindow(first, _first_position(project, Q(committed_at__gt=day_end)) - 1)


def _first_position(project: Project, is_dated_later: Q) -> int:
    """Return the position of the first commit after a moment. Dates need not be in order.

    A commit lands no earlier than its parent, whatever its date, so the first later one counts.
    The exception is a lone commit that is dated ahead of the next two: its clock was wrong.
    """
    tip = project.tip()
    end = (tip.position or 0) + 1 if tip else 0
    later = project.commits.filter(is_dated_later, position__isnull=False).order_by("position")
    positions = (each or 0 for each in later.values_list("position", flat=True).iterator(100))
    confirmed = (one for one, other in pairwise(chain(positions, [end])) if other - one <= 2)
    return next(confirmed, end)
