"""What an investigation is asked, and what it answers."""

from typing import Literal, NamedTuple, Self

from perfci.wire.base import Value
from perfci.wire.diagnosis import Cause, Diagnosis
from perfci.wire.results import Plan, RunResult, Verdict

InvestigationKind = Literal["regression", "budget", "recovery"]
# Positions in the list of commits.
Span = tuple[int, int]


def short_name(revision: str) -> str:
    """Shorten a commit's SHA. A package's release, such as "ray==2.40.0", stays whole."""
    return revision if "==" in revision else revision[:7]


class Question(Value):
    """A question about commits, oldest first, or about a package's releases as "name==version".

    regression: did the last get worse than the first, itself or in its overhead, and where?
    budget: is the last over the scenario's max_overhead_pct?
    recovery: the first is known to be bad; has the last recovered, and since which commit?
    """

    kind: InvestigationKind
    # Every plan is made from this one; its kind and base are ignored. Releases run at its head.
    template: Plan
    # For a recovery: the commit from before the regression, which the last must match again.
    baseline: str | None = None
    # For a recovery from a breach: the last commit must keep the budget instead.
    of_budget: bool = False
    # The metrics that got worse, for a recovery, or seem over budget. Empty means all watched.
    metrics: tuple[str, ...] = ()
    # For a regression: how much worse history has each suspected metric, in percent.
    suspected_pct: dict[str, float] = {}
    # By commit and metric: the subject's points, where history has them.
    levels: dict[str, dict[str, float]] = {}
    # The template of the simulated scenario that stands for this one.
    stand_in: Plan | None = None


class FinishedRun(NamedTuple):
    plan: Plan
    # The result may come without its trials.
    result: RunResult


class Finding(Value):
    """A change that came after `good` and by `bad`. In a recovery, `bad` is where it recovered."""

    kind: InvestigationKind
    # None when there is nothing earlier to compare with.
    good: str | None
    bad: str
    # `bad`, where it was confirmed against its own parent.
    culprit: str | None = None
    # "name==version": the pin of `bad` that brought the change, and that package's version before.
    package: str | None = None
    package_before: str | None = None
    # The commits just before `bad` could not run.
    first_measurable: bool = False
    # The compare run that confirmed it.
    plan: Plan
    verdict: Verdict
    # The profile run behind the diagnosis, if one succeeded.
    profile_plan: Plan | None = None
    diagnosis: Diagnosis | None = None
    # Sentences on what could not be told, and why.
    notes: tuple[str, ...] = ()

    @property
    def causes(self) -> tuple[Cause, ...]:
        """The likeliest cause comes first."""
        return self.diagnosis.causes if self.diagnosis else ()

    def with_note(self, note: str) -> Self:
        return self.model_copy(update={"notes": (*self.notes, note)})


class Step(Value):
    # "finished" has at least one finding; "dismissed" and "unresolved" have none.
    state: Literal["open", "finished", "dismissed", "unresolved"]
    # An open step asks for these until they are among the finished runs. No two plans of an
    # investigation share a seed.
    plans: tuple[Plan, ...] = ()
    # Each is final once listed, even while open: later steps only add to the end.
    findings: tuple[Finding, ...] = ()
    # A sentence: what the plans are for, or why it was dismissed or is unresolved.
    note: str = ""
