"""Which series, and which commits, a URL asks for."""

from dataclasses import dataclass
from typing import Annotated, Literal

from django.db.models import Exists, Max, OuterRef
from django.http import Http404
from ninja import Field, Schema
from pydantic import AfterValidator

from dashboard.models import Point, Project, Series
from dashboard.summaries.commits import stored_commit
from dashboard.summaries.names import natural_key
from dashboard.trends.loading import LAST_POSITION, Window
from perfci.errors import BadInput
from perfci.formats.placing import IMPORTED
from perfci.metrics import METRICS
from perfci.suite.fingerprint import fingerprint
from perfci.suite.model import DEFAULT_WATCH
from perfci.suite.problems import unknown

THROUGHPUT = "output_tokens_per_s"
GPU_UTILIZATION = "gpu_util_mean_pct"
DEFAULT_LAST = 100


def _is_a_metric(name: str) -> str:
    if name not in METRICS:
        raise ValueError(unknown("metric", name, METRICS))
    return name


Name = Annotated[str, Field(max_length=200, pattern=r"^[^\x00]*$")]
MetricName = Annotated[Name, AfterValidator(_is_a_metric)]


class TrendQuery(Schema):
    scenario: Name | None = None
    metric: MetricName | None = None
    testbed: int | None = Field(None, ge=0, lt=2**63)
    fingerprint: Name | None = Field(None, description="Of an earlier version of the scenario.")
    last: Annotated[int, Field(ge=1, le=LAST_POSITION)] | Literal["all"] = Field(
        DEFAULT_LAST, description="How many measured commits, where there is no `from` or `to`."
    )
    from_sha: Name | None = Field(None, alias="from")
    to_sha: Name | None = Field(None, alias="to")


@dataclass(frozen=True)
class Selection:
    """The series of one version of one scenario on one testbed, and what else could be chosen."""

    series: list[Series]
    metric: str
    watched: tuple[str, ...]
    scenarios: list[str]
    testbeds: dict[int, str]
    # Each with words for a person to choose by.
    fingerprints: dict[str, str]

    @property
    def ground(self) -> dict[str, str | int]:
        """As a URL names it."""
        one = self.series[0]
        return {"scenario": one.scenario, "testbed": one.testbed_id, "fingerprint": one.fingerprint}

    @property
    def metrics(self) -> list[str]:
        measured = {each.metric for each in self.series}
        return [name for name in dict.fromkeys([*self.watched, *METRICS]) if name in measured]

    def of(self, metric: str, *, overhead: bool = False) -> list[Series]:
        """Subject and reference, or the overhead."""
        own = [each for each in self.series if each.metric == metric]
        return [each for each in own if (each.role == Series.Role.OVERHEAD) == overhead]


def select(project: Project, query: TrendQuery) -> Selection | None:
    """None until the scenario has a point. What is not asked for is the latest that fits."""
    grounds = list(
        project.series.values("scenario", "fingerprint", "testbed", "testbed__name")
        .annotate(moved_at=Max("updated_at"))
        .order_by("-moved_at")
    )
    measured = {each["scenario"] for each in grounds}
    suite = project.suite
    scenarios = [
        *sorted(suite.scenarios, key=natural_key),
        *sorted(measured - suite.scenarios.keys(), key=natural_key),
    ]
    if query.scenario and query.scenario not in scenarios:
        raise Http404(unknown("scenario", query.scenario, scenarios))
    name = query.scenario or next((each for each in scenarios if each in measured), None)
    grounds = [each for each in grounds if each["scenario"] == name]
    if not grounds:
        return None
    scenario = suite.scenarios.get(name or "")
    current = fingerprint(scenario, suite.targets) if scenario else None
    testbeds = {each["testbed"]: each["testbed__name"] for each in grounds}
    if query.testbed is not None and not project.series.filter(testbed=query.testbed).exists():
        raise Http404(f"{project.name} has no results on testbed {query.testbed}.")
    # A form that changes the scenario still sends the last one's testbed and fingerprint.
    grounds.sort(
        key=lambda each: (
            each["testbed"] != query.testbed,
            each["fingerprint"] != query.fingerprint,
            each["fingerprint"] != current,
        )
    )
    testbed = grounds[0]["testbed"]
    chosen = project.series.filter(
        scenario=name, testbed=testbed, fingerprint=grounds[0]["fingerprint"], metric__in=METRICS
    )
    series = list(chosen.order_by("-role"))
    if not series:
        return None
    watched = scenario.watch if scenario else DEFAULT_WATCH
    known = {each.metric for each in series}
    metric = query.metric or next(each for each in (*watched, *METRICS) if each in known)
    fingerprints = {
        each["fingerprint"]: {current: "as it is now", IMPORTED: "imported"}.get(
            each["fingerprint"], f"until {each['moved_at']:%Y-%m-%d %H:%M}"
        )
        for each in grounds
        if each["testbed"] == testbed
    }
    return Selection(series, metric, watched, scenarios, testbeds, fingerprints)


def window_for(project: Project, selection: Selection, query: TrendQuery) -> Window:
    if query.from_sha or query.to_sha:
        first = _position(project, query.from_sha) if query.from_sha else 0
        last = _position(project, query.to_sha) if query.to_sha else LAST_POSITION
        return Window(min(first, last), max(first, last))
    if query.last == "all":
        return Window()
    series = (selection.of(selection.watched[0]) or selection.series)[0]
    has_point = Exists(Point.objects.filter(series=series, commit=OuterRef("pk")))
    measured = project.commits.filter(has_point, position__isnull=False).order_by("-position")
    before = measured.values_list("position", flat=True)[query.last : query.last + 1]
    return Window(next(((position or 0) + 1 for position in before), 0))


def _position(project: Project, sha: str) -> int:
    position = stored_commit(project, sha).position
    if position is None:
        raise BadInput(f"{sha} is not on the branch, so no range can start or end there.")
    return position
