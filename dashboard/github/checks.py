"""Queue and cancel a pull request's runs, and report each change in their state."""

from collections.abc import Iterable

from django.conf import settings
from django.db.models import QuerySet

from dashboard.models import Check, Outbox, Priority, Project, PullRequest, Run
from dashboard.outbox.posting import post_again
from dashboard.scheduling.noise import known_noise
from dashboard.scheduling.queue import cancel_run, plan_for, queue_run
from perfci.analysis.verdicts import fails_pull_request
from perfci.suite.model import Suite
from perfci.wire.results import Plan, RunKind

# Two reasons for which a commit is not measured, and yet its check must not pass.
PAUSED = "the project is paused"
NOT_ASKED_FOR = "nobody asked for it"


def name_of(project: Project) -> str:
    """Return the name of the check run, which is also the commit status's context."""
    return f"perfci/{project.name}"


def ref_of(number: int) -> str:
    return f"refs/pull/{number}/head"


def required_scenarios(suite: Suite) -> list[str]:
    return [name for name, each in suite.scenarios.items() if "pull_request" in each.on]


def has_regressed(run: Run) -> bool:
    return run.state == Run.State.DONE and bool(run.verdict and fails_pull_request(run.verdict))


def measure_and_report(check: Check, scenarios: Iterable[str] | None = None) -> list[Run]:
    """Queue the scenarios that have no comparison yet. The default is all required ones."""
    queued = []
    if not (check.skipped or check.needs_approval):
        if scenarios is None:
            scenarios = required_scenarios(check.pull.project.suite)
        earlier = check.latest_runs(Run.Kind.COMPARE)
        settled = {name for name, run in earlier.items() if run.state != Run.State.CANCELLED}
        queued = queue(check, "compare", [name for name in scenarios if name not in settled])
    report(check)
    return queued


def queue(check: Check, kind: RunKind, scenarios: Iterable[str]) -> list[Run]:
    """Queue a run of each scenario, except those that are queued or running already."""
    assert not check.needs_approval
    pull, project = check.pull, check.pull.project
    busy = {name for name, run in check.latest_runs(kind).items() if run.state in Run.UNFINISHED}
    # A merge group's commit is on a branch, which every worker fetches.
    has_ref = not check.merge_group_ref and project.mirror.has(ref_of(pull.number))
    is_trusted = check.is_trusted
    plans = [
        plan_for(
            project,
            project.suite.scenarios[name],
            kind,
            check.head.sha,
            base=check.base.sha,
            trusted=is_trusted,
            fetch_refs=(ref_of(pull.number),) if has_ref else (),
            run_shared_reference=False,
            **known_noise(project, project.suite.scenarios[name]),
        )
        for name in dict.fromkeys(scenarios)
        if name not in busy
    ]
    return [_queue(check, plan) for plan in plans]


def unfinished_runs(pull: PullRequest) -> QuerySet[Run]:
    return pull.project.runs.filter(pull_request=pull.number, state__in=Run.UNFINISHED)


def cancel(runs: Iterable[Run], reason: str) -> list[Run]:
    """Cancel the runs, and return those that had not ended already."""
    return [run for run in runs if cancel_run(run, reason)]


def report(check: Check) -> None:
    # A skipped commit gets a check too, or a branch that requires one could never take it.
    if settings.GITHUB and check.skipped != NOT_ASKED_FOR:
        what = f"Check of {check.head.short_sha}"
        _post(check.pull, f"check/{check.pk}", "check", what, {"check": check.pk})
    if check.head.sha == check.pull.head_sha:
        report_comment(check.pull, create=not check.skipped)


def report_comment(pull: PullRequest, *, create: bool = False) -> None:
    if settings.GITHUB and (create or pull.comment_id):
        _post(pull, f"comment/{pull.pk}", "comment", "Comment", {"pull": pull.pk})


def report_run(run: Run) -> None:
    """Bring the check of a pull request's run up to date. Other runs have none."""
    check = _check_of(run)
    if check:
        report(check)


def profile_regression(run: Run) -> None:
    """Queue the profile run that explains a pull request's regression, unless it has one."""
    check = _check_of(run)
    if check is None or run.kind != Run.Kind.COMPARE or not has_regressed(run):
        return
    profile = check.latest_runs(Run.Kind.PROFILE).get(run.scenario)
    if profile is None or profile.state in (Run.State.FAILED, Run.State.CANCELLED):
        _queue(check, run.plan.model_copy(update={"kind": "profile"}))


def _check_of(run: Run) -> Check | None:
    if run.pull_request is None:
        return None
    of_pull = Check.of_project(run.project).filter(pull__number=run.pull_request)
    return of_pull.filter(head=run.commit_id, base=run.base_id).first()


def _queue(check: Check, plan: Plan) -> Run:
    # A merge queue drops a group whose check takes too long, and all behind it wait meanwhile.
    is_urgent = check.merge_group_ref and plan.kind == "compare"
    return queue_run(
        check.pull.project,
        plan,
        trigger=Run.Trigger.PULL_REQUEST,
        priority=Priority.MERGE_GROUP if is_urgent else Priority.PULL_REQUEST,
        pull_request=check.pull.number,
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


def reason_to_skip(pull: PullRequest, *, is_watched: bool, in_merge_queue: bool = False) -> str:
    """Say why the pull request is not measured, or return "" if it is."""
    options = pull.project.options
    if not required_scenarios(pull.project.suite):
        return 'no scenario has "pull_request" in its "on"'
    if pull.is_draft and not options.drafts and not in_merge_queue:
        return "it is a draft"
    if options.pull_requests == "requested" and not pull.labelled:
        return f'it lacks the label "{options.pull_request_label}"'
    if not (is_watched or pull.labelled):
        return "it changes no watched path"
    return PAUSED if pull.project.paused_at else ""
