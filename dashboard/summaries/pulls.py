"""The status of pull requests, for their pages and the API."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from django.db.models import F, Q, QuerySet

from dashboard.github.check_status import CheckMark, ScenarioStatus, headline_of, statuses_of
from dashboard.models import Check, Project, PullRequest, Run
from dashboard.models.github import PullState

CHECKS_SHOWN = 50


@dataclass(frozen=True)
class CheckSummary:
    check: Check
    # The latest compare run of each scenario.
    runs: dict[str, Run]

    @cached_property
    def statuses(self) -> list[ScenarioStatus]:
        return statuses_of(self.check, self.runs)

    @property
    def headline(self) -> str:
        return headline_of(self.statuses)

    @property
    def outcome(self) -> str | None:
        """The outcome of the verdict that decides the check, or None until there is one."""
        return self.statuses[0].outcome

    @property
    def status(self) -> str:
        return self.statuses[0].word


@dataclass(frozen=True)
class PullSummary:
    pull: PullRequest
    # The deciding check: the head's, or the merge queue's if that is worse. None if there is none.
    latest: CheckSummary | None

    @property
    def status(self) -> str:
        return self.latest.status if self.latest else CheckMark.SKIPPED.name.lower()

    @property
    def headline(self) -> str:
        if self.latest is None:
            return "Not measured"
        where = "In the merge queue: " if self.latest.check.merge_group_ref else ""
        return where + self.latest.headline

    @cached_property
    def history(self) -> list[CheckSummary]:
        """Its commits and merge groups, newest first."""
        checks = self.pull.checks.select_related("head", "base").order_by("-pk")
        return _summarize_checks(list(checks[:CHECKS_SHOWN]))


def pulls_of(project: Project, state: PullState | None = None) -> QuerySet[PullRequest]:
    """Return the pull requests in that state, or all of them, the highest number first."""
    pulls = project.pull_requests.order_by("-number")
    if state is None:
        return pulls
    if state == "open":
        return pulls.filter(is_open=True)
    ended = pulls.filter(is_open=False)
    return ended.exclude(merged_sha="") if state == "merged" else ended.filter(merged_sha="")


def summarize_pulls(pulls: Sequence[PullRequest]) -> list[PullSummary]:
    """Find the deciding check of each pull request, in two queries for any number of them."""
    by_id = {pull.pk: pull for pull in pulls}
    relevant = Q(head__sha=F("pull__head_sha")) | ~Q(merge_group_ref="")
    rows = Check.objects.filter(relevant, pull__in=by_id).select_related("head", "base")
    # For each pull request: its head's check, and its newest merge group's.
    checks = {(each.pull_id, bool(each.merge_group_ref)): each for each in rows.order_by("pk")}
    for check in checks.values():
        check.pull = by_id[check.pull_id]
    found = dict(zip(checks, _summarize_checks(list(checks.values())), strict=True))
    return [
        PullSummary(pull, _deciding(found.get((pull.pk, False)), found.get((pull.pk, True))))
        for pull in pulls
    ]


def _deciding(own: CheckSummary | None, queued: CheckSummary | None) -> CheckSummary | None:
    if own is None or queued is None:
        return own or queued
    mark = queued.statuses[0].mark
    # Ignore a merge group from before the last push, or one that left the queue with no verdict.
    is_void = queued.check.pk < own.check.pk or mark is CheckMark.CANCELLED
    return queued if not is_void and mark.rank < own.statuses[0].mark.rank else own


def _summarize_checks(checks: list[Check]) -> list[CheckSummary]:
    # Given the project or the kind too, SQLite picks an index that holds nearly every run.
    candidates = Run.objects.filter(commit__in=[check.head_id for check in checks])
    runs: defaultdict[tuple[int | None, int, int | None], dict[str, Run]] = defaultdict(dict)
    for run in candidates.exclude(pull_request=None).defer("diagnosis_json").order_by("pk"):
        if run.kind == Run.Kind.COMPARE:
            runs[run.pull_request, run.commit_id, run.base_id][run.scenario] = run
    return [
        CheckSummary(check, runs[check.pull.number, check.head_id, check.base_id])
        for check in checks
    ]
