"""A run or an alert as a report to paste into an issue."""

from collections.abc import Iterable, Iterator

from dashboard.alerts.overheads import tracked_overheads
from dashboard.models import Alert, Commit, Run
from dashboard.summaries.alerts import confirming_runs, place_of
from dashboard.summaries.runs import RunDetails, labelled_causes
from perfci.report.markdown import code_block, escape, repeat_blocks, verdict_blocks
from perfci.report.reproduce import shell_line
from perfci.wire.diagnosis import Diagnosis
from perfci.wording.sentences import simulated_sentence


def run_markdown(run: Run) -> str:
    details = RunDetails(run)
    profile = details.profile
    opening = [f"## {escape(details.headline)}", run.url]
    causes = _causes(profile.diagnosis) if profile else ()
    return _joined([*opening, *_verdict(details), *causes, *_what_ran(details)])


def alert_markdown(alert: Alert) -> str:
    blocks = [f"## {escape(f'{place_of(alert)}: {alert.summary}')}", alert.url]
    confirmed = [RunDetails(run) for run in confirming_runs(alert)]
    for details in confirmed:
        blocks += [f"### {escape(details.run.scenario)}", *_verdict(details)]
    blocks.append(escape(alert.changed_pin))
    blocks += map(escape, alert.finding.notes if alert.finding else ())
    blocks += _causes(alert.diagnosis)
    blocks += _what_ran(confirmed[0]) if confirmed else [_commit("Commit", alert.bad)]
    return _joined(blocks)


def _verdict(details: RunDetails) -> Iterator[str]:
    run = details.run
    if details.summary:
        yield from verdict_blocks(details.summary)
        yield from map(escape, tracked_overheads(run))
    else:
        yield escape(simulated_sentence(run.plan))
    if run.failure and run.failure.log_tail:
        yield _code(run.failure.log_tail)


def _what_ran(details: RunDetails) -> Iterator[str]:
    run = details.run
    scenario = run.plan.scenario
    yield "### What ran"
    facts = {
        "Scenario": f"{run.scenario} of {run.project.name}, {scenario.instances} instance(s)",
        "Model": scenario.model,
        "Workload": details.workload,
        "Testbed": run.testbed.name if run.testbed else None,
        "Rounds": str(run.rounds),
    }
    commits = [_commit("Base", run.base)] if run.base else []
    commits.append(_commit("Head" if run.base else "Commit", run.commit))
    lines = (f"- {name}: {escape(value)}" for name, value in facts.items() if value)
    yield "\n".join([*commits, *lines])
    yield from repeat_blocks(run.plan)
    for arm in details.arms:
        trial = arm.trial.result
        yield f"<details><summary>Commands and packages of {arm.name}</summary>"
        yield escape(f"{arm.label}, in the image {trial.image}" if trial.image else arm.label)
        if trial.engine_image:
            yield escape(f"Its engine ran in the image {trial.engine_image}")
        yield from (_code(shell_line(command)) for command in trial.commands)
        yield _code(" ".join(f"{name}=={version}" for name, version in trial.packages.items()))
        yield "</details>"


def _causes(diagnosis: Diagnosis | None) -> Iterator[str]:
    for label, cause in labelled_causes(diagnosis):
        yield f"### {label}: {escape(cause.headline)}"
        yield escape(cause.summary)
        yield "\n".join(f"- {escape(each)}" for each in cause.evidence)
        yield escape(cause.advice)


def _commit(name: str, commit: Commit) -> str:
    return f"- {name}: {commit.sha} {escape(commit.subject)}"


def _code(text: str) -> str:
    return code_block(text.rstrip()) if text else ""


def _joined(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"
