"""Failures and findings in words."""

from perfci.investigation.model import Finding
from perfci.wire.results import Failure, Plan, Stage
from perfci.wording.phrases import sentence
from perfci.wording.sentences import verdict_sentences, verdict_summary

_WHAT_FAILED: dict[Stage, str] = {
    "placement": "could not be placed",
    "checkout": "could not be checked out",
    "install": "could not be installed",
    "build": "did not build",
    "model": "could not get its model",
    "launch": "did not start",
    "warm-up": "failed while warming up",
    "measure": "failed while being measured",
    "worker": "was stopped by a fault of its worker",
}


def failure_sentence(plan: Plan, failure: Failure) -> str:
    """Such as "llumnix at 2a4822a (base) did not build: ..."."""
    who = "The run"
    if failure.arm:
        side = failure.arm.removesuffix("-reference")
        target = plan.scenario.subject if side == failure.arm else plan.scenario.reference
        commit = plan.base if side == "base" else plan.head
        who = f"{target}{f' at {commit[:7]}' if commit else ''}{f' ({side})' if plan.base else ''}"
    return f"{who} {_WHAT_FAILED[failure.stage]}: {failure.reason.rstrip('. ')}."


def finding_headline(finding: Finding) -> str:
    """Such as "Regressed at 2a4822a: mean TTFT 6.7% slower (worse)"."""
    return f"{_where(finding)}: {verdict_summary(finding.plan, finding.verdict)}"


def finding_sentences(finding: Finding) -> list[str]:
    """Where it changed, by how much, and why."""
    return [
        sentence(_where(finding)),
        *finding.notes,
        *verdict_sentences(finding.plan, finding.verdict),
        *(
            f"{'Also' if rank else 'Likeliest cause'}: {cause.summary}"
            for rank, cause in enumerate(finding.causes)
        ),
        *(finding.diagnosis.notes if finding.diagnosis else ()),
    ]


def _where(finding: Finding) -> str:
    what = {"regression": "Regressed", "budget": "Over budget", "recovery": "Recovered"}[
        finding.kind
    ]
    bad = finding.bad[:7]
    if finding.first_measurable:
        return f"{what}, first measurable at {bad}"
    if finding.culprit or not finding.good:
        return f"{what} at {bad}" if bad else what
    return f"{what} after {finding.good[:7]} and by {bad}"
