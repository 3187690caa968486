"""Which of the packages that a culprit changed is at fault, if any.

The culprit's code is run with its parent's versions, and these are moved to its own one at a time.
That gives a line of "commits", which is searched like any other.
"""

from perfci.investigation.model import Finding
from perfci.investigation.replay import Replay
from perfci.investigation.signals import shown
from perfci.wire.results import Verdict


def swapped_pins(replay: Replay, finding: Finding) -> Replay | None:
    """Each "commit" is named for the pin that it moved. None where there is nothing to swap."""
    changed = finding.verdict.changed_packages
    # Pins do not move the reference, so they cannot explain a change in the overhead alone.
    slower = [each.metric for each in shown(finding.verdict, "regressed") if not each.of_overhead]
    if not (changed and slower and finding.culprit) or finding.bad in replay.pins:
        return None
    versions = {name: before for name, (before, _) in changed.items()}
    first = next(iter(changed))
    pins = {f"{first}=={versions[first]}": versions}
    for name, (_, after) in changed.items():
        versions = versions | {name: after}
        pins[f"{name}=={after}"] = versions
    scenario = replay.scenario.model_copy(update={"watch": tuple(slower)})
    template = finding.plan.model_copy(update={"scenario": scenario})
    return replay.auxiliary(template, list(pins), pins)


def with_guilty_pin(finding: Finding, swaps: Replay, all_swapped: Verdict) -> Finding:
    """`all_swapped` compared the ends of `swaps`."""
    if all_swapped.outcome in ("unchanged", "improved"):
        return finding.with_note("The packages that it changed are not at fault.")
    if not swaps.findings:
        return finding.with_note("It also changed packages, and swapping them gave no verdict.")
    found, *others = swaps.findings
    if found.culprit is None:
        start, end = (swaps.commits.index(each) for each in (str(found.good), found.bad))
        among = ", ".join(swaps.commits[start + 1 : end + 1])
        return finding.with_note(f"The fault lies among these packages: {among}.")
    before, _ = finding.verdict.changed_packages[found.culprit.partition("==")[0]]
    finding = finding.model_copy(update={"package": found.culprit, "package_before": before})
    if also := [each.culprit for each in others if each.culprit]:
        return finding.with_note(f"Also at fault: {', '.join(also)}.")
    return finding
