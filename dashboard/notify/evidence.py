"""The figures behind an alert and behind its recovery, as mail and Slack show them."""

import logging
from dataclasses import dataclass

from dashboard.alerts.overheads import tracked_overheads
from dashboard.models import Alert, Investigation, Series
from dashboard.summaries.alerts import confirming_runs
from dashboard.summaries.runs import RunDetails
from perfci.investigation.model import Finding
from perfci.report.reproduce import command_for
from perfci.report.summary import Summary, summary_of
from perfci.wire.results import RunResult

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScenarioEvidence:
    """What fresh rounds showed in one scenario."""

    scenario: str
    # Which commits were run, and where.
    caption: str
    summary: Summary | None
    # Overheads from history, for a run that skipped the reference.
    overheads: tuple[str, ...] = ()
    command: str = ""


def evidence_of(alert: Alert) -> list[ScenarioEvidence]:
    return [
        ScenarioEvidence(
            scenario=run.scenario,
            caption=f"Confirmed on {run.testbed.name}" if run.testbed else "Confirmed",
            summary=RunDetails(run).summary,
            overheads=tuple(tracked_overheads(run)),
            command=command_for(run.plan),
        )
        for run in confirming_runs(alert)
    ]


def evidence_of_recovery(alert: Alert) -> list[ScenarioEvidence]:
    """Only the latest recovery of each scenario and testbed counts."""
    recoveries = alert.investigations.filter(
        kind=Investigation.Kind.RECOVERY, state=Investigation.State.CONFIRMED
    )
    latest = {(each.scenario, each.testbed_id): each for each in recoveries.order_by("id")}
    return [_recovery_in(alert, each) for each in latest.values() if each.findings_json]


def notes_of(alert: Alert) -> list[str]:
    if alert.kind == Alert.Kind.UNCONFIRMED:
        return ["This comes from imported history, which no worker can rerun to confirm it."]
    finding = alert.finding
    if finding is None:
        return []
    return [*finding.notes, *(finding.diagnosis.notes if finding.diagnosis else ())]


def simulated_in(alert: Alert) -> str:
    """Say what was simulated, in the scenarios' own words. It is empty if nothing was."""
    said = [run.simulated for run in confirming_runs(alert)]
    if alert.kind == Alert.Kind.UNCONFIRMED:
        for investigation in alert.investigations.all():
            said += Series.beside(investigation).values_list("simulated", flat=True)
    return "; ".join(dict.fromkeys(words.rstrip(".") for words in said if words))


def chart_of(alert: Alert) -> bytes | None:
    # Imported here, since matplotlib is slow to load.
    from dashboard.trends.alerts import alert_png

    try:
        return alert_png(alert)
    except Exception:
        log.exception("alert %d is mailed without its chart", alert.pk)
        return None


def _recovery_in(alert: Alert, recovery: Investigation) -> ScenarioEvidence:
    finding = Finding.model_validate(recovery.findings_json[-1])
    plan = finding.plan
    caption = plan.head[:7]
    if plan.base:
        is_baseline = alert.good is not None and alert.good.sha == plan.base
        when = "from before the regression" if is_baseline else "which still had the regression"
        caption += f" against {plan.base[:7]}, {when},"
    summary = summary_of(plan, RunResult(state="done", verdict=finding.verdict))
    return ScenarioEvidence(recovery.scenario, f"{caption} on {recovery.testbed.name}", summary)
