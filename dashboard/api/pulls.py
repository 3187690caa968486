"""Pull requests, and the checks of their commits."""

from datetime import datetime

from django.db.models import QuerySet
from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema

from dashboard.actions.projects import project_named
from dashboard.api.paging import paged_through
from dashboard.models import PullRequest
from dashboard.models.github import PullState
from dashboard.summaries.pulls import CheckSummary, PullSummary, pulls_of, summarize_pulls

router = Router(tags=["pull requests"])

_OUTCOME = "regressed, improved, unchanged, inconclusive or failed; null until there is a verdict."
_STATUS = "The outcome, or else accepted, queued, running, cancelled, not_run or skipped."


class CheckOut(Schema):
    head: str = Field(validation_alias="check.head.sha")
    base: str = Field(validation_alias="check.base.sha")
    in_merge_queue: bool
    outcome: str | None = Field(description=_OUTCOME)
    status: str = Field(description=_STATUS)
    headline: str
    needs_approval: bool = Field(validation_alias="check.needs_approval")
    approved_by: str = Field(validation_alias="check.approved_by")
    accepted_by: str = Field(validation_alias="check.accepted_by")
    run_ids: dict[str, int] = Field(description="The latest compare run of each scenario.")

    @staticmethod
    def resolve_in_merge_queue(summary: CheckSummary) -> bool:
        return bool(summary.check.merge_group_ref)

    @staticmethod
    def resolve_run_ids(summary: CheckSummary) -> dict[str, int]:
        return {scenario: run.pk for scenario, run in summary.runs.items()}


class PullOut(Schema):
    number: int = Field(validation_alias="pull.number")
    title: str = Field(validation_alias="pull.title")
    author: str = Field(validation_alias="pull.author")
    head: str = Field(validation_alias="pull.head_sha")
    state: PullState = Field(validation_alias="pull.state")
    draft: bool = Field(validation_alias="pull.is_draft")
    from_fork: bool = Field(validation_alias="pull.from_fork")
    outcome: str | None = Field(None, validation_alias="latest.outcome", description=_OUTCOME)
    status: str = Field(description=_STATUS)
    headline: str
    updated_at: datetime = Field(validation_alias="pull.updated_at")
    url: str = Field(validation_alias="pull.url", description="Its page in perfci.")
    github_url: str = Field(validation_alias="pull.github_url")


class PullInFull(PullOut):
    history: list[CheckOut] = Field(description="Its commits and merge groups, newest first.")


@router.get("/projects/{name}/pulls", response=list[PullOut])
@paged_through(summarize_pulls)
def list_pulls(
    request: HttpRequest, name: str, state: PullState | None = None
) -> QuerySet[PullRequest]:
    """The highest number first."""
    return pulls_of(project_named(name), state)


@router.get("/projects/{name}/pulls/{int:number}", response=PullInFull)
def get_pull(request: HttpRequest, name: str, number: int) -> PullSummary:
    pull = get_object_or_404(project_named(name).pull_requests, number=number)
    return summarize_pulls([pull])[0]
