"""One scenario on one testbed: where a suspicion arises, and where it must be pursued."""

from dataclasses import dataclass
from typing import Self

from django.db.models import QuerySet

from dashboard.models import Commit, Investigation, Project, Run, Series, Testbed
from dashboard.scheduling.queue import plan_for
from perfci.suite.fingerprint import fingerprint
from perfci.suite.model import Scenario
from perfci.wire.results import Plan


@dataclass(frozen=True)
class Scope:
    project: Project
    fingerprint: str
    testbed: Testbed
    # What the plans of its investigations are made from.
    template: Plan
    # False once a suite edit has ended its series.
    is_current: bool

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
        """So long as that still measures the same thing."""
        project = row.project
        today = project.suite.scenarios.get(row.scenario)
        if today and fingerprint(today, project.suite.targets) == row.fingerprint:
            template = plan_for(project, today, "compare", frozen.head)
            return cls(project, row.fingerprint, testbed, template, is_current=True)
        renamed = frozen.scenario.model_copy(update={"name": row.scenario})
        template = frozen.model_copy(update={"scenario": renamed})
        return cls(project, row.fingerprint, testbed, template, is_current=False)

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

    def commit_at(self, position: int) -> Commit:
        return self.project.commits.get(position=position)

    def is_tip(self, position: int | None) -> bool:
        tip = self.project.tip()
        return tip is not None and tip.position == position

    def values(self, metric: str, role: str, after: int = -1) -> dict[int, float]:
        """A series' values by position, in order."""
        series = self.series.filter(metric=metric, role=role).first()
        if series is None:
            return {}
        later = series.on_branch().filter(commit__position__gt=after)
        return {at or 0: value for at, value in later.values_list("commit__position", "value")}
