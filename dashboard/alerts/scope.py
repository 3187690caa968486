"""A scope is one scenario on one testbed. A suspicion is investigated where it arose."""

from dataclasses import dataclass, field
from typing import Self

from django.db.models import QuerySet

from dashboard.models import Commit, Investigation, Project, Run, Series, Testbed
from dashboard.scheduling.noise import history_of
from dashboard.scheduling.queue import plan_for
from perfci.analysis.history import SeriesHistory
from perfci.metrics import ERROR_RATE, with_parts
from perfci.suite.model import Scenario
from perfci.wire.results import Plan


@dataclass(frozen=True)
class Scope:
    project: Project
    fingerprint: str
    testbed: Testbed
    # The plans of its investigations are copies of this one.
    template: Plan
    # False once a suite edit has ended its series.
    is_current: bool
    _histories: dict[Series, SeriesHistory] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @classmethod
    def of_run(cls, run: Run, testbed: Testbed) -> Self:
        return cls._judged_by_todays_suite(run, testbed, run.plan)

    @classmethod
    def of_investigation(cls, investigation: Investigation) -> Self:
        template = investigation.question.template
        return cls._judged_by_todays_suite(investigation, investigation.testbed, template)

    @classmethod
    def _judged_by_todays_suite(
        cls, row: Run | Investigation, testbed: Testbed, frozen: Plan
    ) -> Self:
        """Use today's scenario while it still measures the same thing, or else the frozen one."""
        project = row.project
        if project.fingerprint_of(row.scenario) == row.fingerprint:
            return cls._current(project, row.scenario, testbed, frozen.head)
        renamed = frozen.scenario.model_copy(update={"name": row.scenario})
        template = frozen.model_copy(update={"scenario": renamed})
        return cls(project, row.fingerprint, testbed, template, is_current=False)

    @classmethod
    def _current(cls, project: Project, name: str, testbed: Testbed, head: str) -> Self:
        template = plan_for(project, project.suite.scenarios[name], "compare", head)
        return cls(project, project.fingerprint_of(name) or "", testbed, template, is_current=True)

    @property
    def scenario(self) -> Scenario:
        return self.template.scenario

    @property
    def columns(self) -> dict[str, object]:
        return {
            "scenario": self.scenario.name,
            "fingerprint": self.fingerprint,
            "testbed": self.testbed,
        }

    @property
    def series(self) -> QuerySet[Series]:
        return self.project.series.filter(**self.columns)

    @property
    def investigations(self) -> QuerySet[Investigation]:
        return self.project.investigations.filter(**self.columns)

    @property
    def other_workloads(self) -> list[str]:
        """The names of the scenarios that share its launches."""
        own, scenarios = self.scenario, self.project.suite.scenarios.values()
        if not (self.is_current and own.launch):
            return []
        return [
            each.name for each in scenarios if each.launch == own.launch and each.name != own.name
        ]

    def scopes_of_launch(self) -> list[Self]:
        """Return this scope, and then those of the launch's other workloads on its testbed."""
        project, head = self.project, self.template.head
        return [
            self,
            *(self._current(project, name, self.testbed, head) for name in self.other_workloads),
        ]

    def investigations_of_launch(self) -> QuerySet[Investigation]:
        """Return the investigations of all the launch's workloads, whatever their fingerprints."""
        names = [self.scenario.name, *self.other_workloads]
        return self.project.investigations.filter(scenario__in=names, testbed=self.testbed)

    def commit_at(self, position: int) -> Commit:
        return self.project.commits.get(position=position)

    def is_tip(self, position: int | None) -> bool:
        tip = self.project.tip()
        return tip is not None and tip.position == position

    @property
    def judged_metrics(self) -> tuple[str, ...]:
        return with_parts([*self.scenario.watch, ERROR_RATE])

    def histories(self, *roles: str) -> dict[Series, SeriesHistory]:
        """Return the model of each judged series that has a point on the branch."""
        judged = self.series.filter(metric__in=self.judged_metrics, role__in=roles).order_by("pk")
        return {each: history for each in judged if (history := self.history_of(each))}

    def history_of(self, series: Series) -> SeriesHistory | None:
        """Each series is fitted once for a scope, so make a new scope after changing points."""
        if series not in self._histories:
            self._histories[series] = history_of(series, self.scenario)
        return self._histories[series] if self._histories[series].commits else None
