"""A run or an alert as a report to paste into an issue."""

from collections.abc import Iterable, Iterator, Sequence

from django.conf import settings

from dashboard.alerts.overheads import tracked_overheads
from dashboard.models import Alert, Commit, Run
from dashboard.summaries.alerts import place_of
from dashboard.summaries.runs import Account, shell_line
from perfci.report.markdown import code_block, escape
from perfci.report.reproduce import command_for
from perfci.wire.diagnosis import Cause


def run_markdown(run: Run) -> str:
    account = Account(run)
    profile = account.profile
    causes = profile.diagnosis.causes if profile and profile.diagnosis else ()
    link = settings.PUBLIC_URL + run.get_absolute_url()
    return _joined([f"## {escape(account.headline)}", link, *_body(account, causes)])


def alert_markdown(alert: Alert) -> str:
    opening = [f"## {escape(f'{place_of(alert)}: {alert.summary}')}", alert.url]
    notes = map(escape, alert.finding.notes if alert.finding else ())
    if alert.run:
        return _joined([*opening, *notes, *_body(Account(alert.run), alert.causes)])
    return _joined([*opening, _commit("Commit", alert.bad), *_causes(alert.causes)])


def _body(account: Account, causes: Sequence[Cause]) -> Iterator[str]:
    run, summary = account.run, account.summary
    scenario = run.plan.scenario
    if summary:
        yield "\n".join(f"- {escape(sentence)}" for sentence in summary.sentences)
        yield _table(summary.table)
        yield from map(escape, tracked_overheads(run))
    elif scenario.simulated:
        yield escape(f"Simulated: {scenario.simulated}")
    if run.failure and run.failure.log_tail:
        yield _code(run.failure.log_tail)
    yield from _causes(causes)
    yield "### What ran"
    facts = {
        "Scenario": f"{run.scenario} of {run.project.name}, {scenario.instances} instance(s)",
        "Model": scenario.model,
        "Workload": account.workload,
        "Testbed": run.testbed.name if run.testbed else None,
        "Rounds": str(run.rounds),
    }
    commits = [_commit("Base", run.base)] if run.base else []
    commits.append(_commit("Head" if run.base else "Commit", run.commit))
    told = (f"- {name}: {escape(value)}" for name, value in facts.items() if value)
    yield "\n".join([*commits, *told])
    yield "To reproduce it:"
    yield _code(command_for(run.plan))
    for arm in account.arms:
        trial = arm.trial.result
        yield f"<details><summary>Commands and packages of {arm.name}</summary>"
        yield escape(arm.label)
        yield from (_code(shell_line(command)) for command in trial.commands)
        yield _code(" ".join(f"{name}=={version}" for name, version in trial.packages.items()))
        yield "</details>"


def _causes(causes: Sequence[Cause]) -> Iterator[str]:
    for rank, cause in enumerate(causes):
        yield f"### {'Also' if rank else 'Likeliest cause'}: {escape(cause.headline)}"
        yield escape(cause.summary)
        yield "\n".join(f"- {escape(each)}" for each in cause.evidence)
        yield escape(cause.advice)


def _commit(name: str, commit: Commit) -> str:
    return f"- {name}: {commit.sha} {escape(commit.subject)}"


def _table(rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(map(escape, row))} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]]) if rows else ""


def _code(text: str) -> str:
    return code_block(text.rstrip()) if text else ""


def _joined(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"
