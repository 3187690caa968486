"""A pull request's runs: queue them, cancel them, and have each turn of theirs reported."""

from collections.abc import Iterable

from django.conf import settings
from django.dispatch import receiver

from dashboard import events
from dashboard.github.tracked import known_noise_pct
from dashboard.models import Check, Outbox, Priority, Project, PullRequest, Run
from dashboard.outbox.posting import post_again
from dashboard.scheduling.queue import cancel_run, plan_for, queue_run
from perfci.analysis.verdicts import fails_pull_request
from perfci.wire.results import Plan, RunKind


def name_of(project: Project) -> str:
    """Of the check run, or the status's context."""
    return f"perfci/{project.name}"


def ref_of(number: int) -> str:
    return f"refs/pull/{number}/head"


def required_scenarios(project: Project) -> list[str]:
    return [name for name, each in project.suite.scenarios.items() if "pull_request" in each.on]


def has_regressed(run: Run) -> bool:
    return run.state == Run.State.DONE and bool(run.verdict and fails_pull_request(run.verdict))


def measure(check: Check) -> list[Run]:
    """Compare whatever is required and has not been."""
    earlier = check.latest_runs(Run.Kind.COMPARE)
    settled = {name for name, run in earlier.items() if run.state != Run.State.CANCELLED}
    wanted = [name for name in required_scenarios(check.pull.project) if name not in settled]
    return queue(check, "compare", wanted)


def queue(check: Check, kind: RunKind, scenarios: Iterable[str]) -> list[Run]:
    """A scenario that is queued or running already is left to finish."""
    assert not check.needs_approval
    pull, project = check.pull, check.pull.project
    busy = {name for name, run in check.latest_runs(kind).items() if run.state in Run.UNFINISHED}
    has_ref = project.mirror.has(ref_of(pull.number))
    plans = [
        plan_for(
            project,
            project.suite.scenarios[name],
            kind,
            check.head.sha,
            base=check.base.sha,
            trusted=not pull.from_fork,
            fetch_refs=(ref_of(pull.number),) if has_ref else (),
            run_shared_reference=False,
            known_noise_pct=known_noise_pct(project, project.suite.scenarios[name]),
        )
        for name in dict.fromkeys(scenarios)
        if name not in busy
    ]
    return [_queue(pull, plan) for plan in plans]


def cancel(
    pull: PullRequest, reason: str, spared: tuple[str, str | None] | None = None
) -> list[Run]:
    """Cancel its unfinished runs, but for those of the `spared` head and base."""
    unfinished = pull.project.runs.filter(pull_request=pull.number, state__in=Run.UNFINISHED)
    if spared:
        unfinished = unfinished.exclude(commit__sha=spared[0], base__sha=spared[1])
    return [run for run in unfinished if cancel_run(run, reason)]


def report(check: Check) -> None:
    if settings.GITHUB and not check.skipped:
        what = f"Check of {check.head.short_sha}"
        _post(check.pull, f"check/{check.pk}", "check", what, {"check": check.pk})
    if check.head.sha == check.pull.head_sha and (check.pull.comment_id or not check.skipped):
        report_comment(check.pull, create=True)


def report_comment(pull: PullRequest, *, create: bool = False) -> None:
    if settings.GITHUB and (create or pull.comment_id):
        _post(pull, f"comment/{pull.pk}", "comment", "Comment", {"pull": pull.pk})


@receiver(events.run_started)
def report_run(run: Run, **_: object) -> None:
    """Bring the check of a pull request's run up to date. Other runs have none."""
    if check := _check_of(run):
        report(check)


def profile_regression(run: Run) -> None:
    """Queue the profile run that explains a pull request's regression, unless it has one."""
    check = _check_of(run)
    if check is None or run.kind != Run.Kind.COMPARE or not has_regressed(run):
        return
    profile = check.latest_runs(Run.Kind.PROFILE).get(run.scenario)
    if profile is None or profile.state in (Run.State.FAILED, Run.State.CANCELLED):
        _queue(check.pull, run.plan.model_copy(update={"kind": "profile"}))


@receiver(events.run_ended)
def _on_ended(run: Run, **_: object) -> None:
    profile_regression(run)
    report_run(run)


def _check_of(run: Run) -> Check | None:
    if run.pull_request is None:
        return None
    of_pull = Check.objects.filter(pull__project=run.project_id, pull__number=run.pull_request)
    return of_pull.filter(head=run.commit_id, base=run.base_id).first()


def _queue(pull: PullRequest, plan: Plan) -> Run:
    return queue_run(
        pull.project,
        plan,
        trigger=Run.Trigger.PULL_REQUEST,
        priority=Priority.PULL_REQUEST,
        pull_request=pull.number,
    )


def _post(pull: PullRequest, key: str, kind: str, subject: str, payload: object) -> None:
    post_again(
        key,
        Outbox.Channel.GITHUB,
        kind,
        project=pull.project,
        recipient=f"{pull.project.options.github}#{pull.number}",
        subject=subject,
        payload=payload,
    )
