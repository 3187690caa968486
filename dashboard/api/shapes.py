"""Runs and alerts as the API and `--json` give them. Commits are full SHAs."""

from datetime import datetime

from ninja import Field, Schema

from dashboard.models import Alert, Run
from perfci.wire.diagnosis import Cause
from perfci.wire.results import Failure, Progress, RunKind, Verdict


class RunOut(Schema):
    id: int
    kind: RunKind
    scenario: str
    commit: str = Field(validation_alias="commit.sha")
    base: str | None = Field(None, validation_alias="base.sha")
    state: Run.State
    rounds: int = Field(description="Whole rounds so far, of the current attempt.")
    attempt: int
    trigger: Run.Trigger
    pull_request: int | None
    testbed: str | None = Field(None, validation_alias="testbed.name")
    simulated: str | None
    progress: Progress | None
    verdict: Verdict | None
    failure: Failure | None
    queued_at: datetime
    ended_at: datetime | None
    url: str


class AlertOut(Schema):
    id: int
    kind: Alert.Kind
    state: Alert.State
    culprit: str | None = Field(None, validation_alias="culprit.sha")
    good: str | None = Field(None, validation_alias="good.sha")
    bad: str = Field(validation_alias="bad.sha")
    summary: str
    causes: list[Cause]
    simulated: str | None
    resolved_by: str | None = Field(None, validation_alias="resolved_by.sha")
    assignee: str | None = Field(None, validation_alias="assignee.username")
    package: str = Field(description='A guilty pin, such as "ray==2.40.0". Empty if there is none.')
    package_before: str
    opened_at: datetime
    url: str
