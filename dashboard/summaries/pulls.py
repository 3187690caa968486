"""How pull requests stand, for their pages and the API."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from django.db.models import F, QuerySet

from dashboard.github.check_status import Mark, ScenarioStatus, headline_of, statuses_of
from dashboard.github.links import pull_url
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
        """That of the verdict which decides the check. None until there is one."""
        first = self.statuses[0]
        if first.mark in (Mark.REGRESSED, Mark.ACCEPTED):
            return "regressed"
        if first.mark is Mark.FAILED:
            return "failed"
        return first.run.outcome if first.run and first.run.outcome else None

    @property
    def status(self) -> str:
        """One word: the outcome, or why there is none, or that a regression was accepted."""
        mark = self.statuses[0].mark
        return self.outcome if self.outcome and mark is not Mark.ACCEPTED else mark.name.lower()


@dataclass(frozen=True)
class PullSummary:
    pull: PullRequest
    # None where its head was never compared with a merge base.
    latest: CheckSummary | None

    @property
    def github_url(self) -> str:
        return pull_url(self.pull.project, self.pull.number)

    @property
    def status(self) -> str:
        return self.latest.status if self.latest else Mark.SKIPPED.name.lower()

    @property
    def headline(self) -> str:
        return self.latest.headline if self.latest else "Not measured"

    @cached_property
    def history(self) -> list[CheckSummary]:
        """Its commits and merge groups, newest first."""
        checks = self.pull.checks.select_related("head", "base").order_by("-pk")
        return _summarize_checks(list(checks[:CHECKS_SHOWN]))


def pulls_of(project: Project, state: PullState | None = None) -> QuerySet[PullRequest]:
    """The highest number first."""
    pulls = project.pull_requests.order_by("-number")
    if state is None:
        return pulls
    if state == "open":
        return pulls.filter(is_open=True)
    ended = pulls.filter(is_open=False)
    return ended.exclude(merged_sha="") if state == "merged" else ended.filter(merged_sha="")


def summarize_pulls(pulls: Sequence[PullRequest]) -> list[PullSummary]:
    """In two queries, however many they are."""
    by_id = {pull.pk: pull for pull in pulls}
    at_head = Check.objects.filter(pull__in=by_id, head__sha=F("pull__head_sha"))
    checks = list(at_head.select_related("head", "base"))
    for check in checks:
        check.pull = by_id[check.pull_id]
    latest = {each.check.pull_id: each for each in _summarize_checks(checks)}
    return [PullSummary(pull, latest.get(pull.pk)) for pull in pulls]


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
