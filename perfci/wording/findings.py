"""Failures and findings in words."""

from perfci.investigation.model import Finding, short_name
from perfci.wire.failures import Stage
from perfci.wire.results import Failure, Plan
from perfci.wording.headlines import verdict_summary
from perfci.wording.phrases import sentence
from perfci.wording.rows import verdict_rows
from perfci.wording.sentences import simulated_sentence, verdict_sentences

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
_WHAT_HAPPENED = {
    "regression": "Regressed",
    "budget": "Over budget",
    "recovery": "Recovered",
    "unconfirmed": "Unconfirmed change",
}


def failure_sentence(plan: Plan, failure: Failure) -> str:
    """Say who failed and how, as in "llumnix at 2a4822a (base) did not build: ..."."""
    reason = failure.reason.rstrip(". ")
    if down := failure.policy.outage_of:
        return f"{down} was out of reach, which says nothing of the commit: {reason}."
    what = "has no published image or wheel" if failure.cause == "not-published" else None
    return f"{_who_failed(plan, failure)} {what or _WHAT_FAILED[failure.stage]}: {reason}."


def with_commit(
    what: str,
    good: str | None,
    bad: str,
    *,
    is_culprit: bool,
    first_measurable: bool,
    preposition: str = "at",
) -> str:
    """Add the commit, as in "Regressed at 2a4822a". `preposition` goes before a culprit."""
    if first_measurable:
        return f"{what}, first measurable at {short_name(bad)}"
    if is_culprit:
        return f"{what} {preposition} {short_name(bad)}"
    if good:
        return f"{what} after {short_name(good)} and by {short_name(bad)}"
    return f"{what} at {short_name(bad)}" if bad else what


def package_sentence(package: str | None, before: str | None) -> str:
    """Blame a pin such as "ray==2.40.0", or return "" if none was shown to be at fault."""
    if not package:
        return ""
    name, _, version = package.partition("==")
    move = f"from {before} to {version}" if before else f"to {version}"
    return f"A dependency is at fault: {name}, which moved {move}."


def what_happened(kind: str) -> str:
    """Return the opening words for a kind of finding or alert, such as "Over budget"."""
    return _WHAT_HAPPENED[kind]


def finding_headline(finding: Finding) -> str:
    """Return a line such as "Regressed at 2a4822a: mean TTFT 6.7% slower"."""
    place = with_commit(
        what_happened(finding.kind),
        finding.good,
        finding.bad,
        is_culprit=bool(finding.culprit),
        first_measurable=finding.first_measurable,
    )
    return f"{place}: {verdict_summary(finding.plan, finding.verdict)}"


def finding_sentences(finding: Finding) -> list[str]:
    """Say where a metric changed, by how much and why, as plain lines with no table."""
    plan, verdict = finding.plan, finding.verdict
    lines = [
        sentence(finding_headline(finding)),
        package_sentence(finding.package, finding.package_before),
        *finding.notes,
        *(f"  {row.line}" for row in verdict_rows(plan, verdict)),
        *verdict_sentences(plan, verdict),
        simulated_sentence(plan),
    ]
    if diagnosis := finding.diagnosis:
        for rank, cause in enumerate(diagnosis.causes):
            lines.append(f"{diagnosis.label_of(rank)}: {cause.summary}")
        lines += diagnosis.notes
    return [line for line in lines if line]


def _who_failed(plan: Plan, failure: Failure) -> str:
    if not failure.arm:
        return "The run"
    side = failure.arm.removesuffix("-reference")
    target = plan.scenario.subject if side == failure.arm else plan.scenario.reference
    commit = plan.base if side == "base" else plan.head
    who = f"{target} at {commit[:7]}" if commit else str(target)
    pins = plan.base_pins if side == "base" else plan.head_pins
    # When releases are bisected, both sides are the same commit, so the pin is named too.
    moved = [name for name in pins if plan.base_pins.get(name) != plan.head_pins.get(name)]
    if len(moved) == 1 and side == failure.arm:
        who += f" with {moved[0]}=={pins[moved[0]]}"
    return f"{who} ({side})" if plan.base is not None else who
