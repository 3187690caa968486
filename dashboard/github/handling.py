"""Handle each stored delivery exactly once."""

from datetime import timedelta

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from dashboard.github import commands, merge_queue, pulls
from dashboard.github.deliveries import store_spooled
from dashboard.github.effects import Effect, Handled, ignore
from dashboard.github.payloads import (
    EVENTS,
    CheckEvent,
    CommentEvent,
    MergeGroupEvent,
    PullEvent,
    PushEvent,
)
from dashboard.models import Delivery, Project
from dashboard.models.fields import without_nul
from dashboard.outbox.retries import is_due, log_failed_try, next_try_at
from dashboard.scheduling.pushes import queue_push
from perfci.text import count_of

GIVE_UP_AFTER = timedelta(days=3)
_UNHANDLED = (Delivery.State.WAITING, Delivery.State.FAILED)


def repositories_due() -> list[str]:
    """List repositories with a due delivery. Each gets a thread, since a fetch may hang."""
    store_spooled()
    return list(_due().order_by("repository").values_list("repository", flat=True).distinct())


def handle_deliveries(repository: str) -> None:
    for delivery in list(_due().filter(repository=repository).order_by("id")):
        if _follows_a_waiting_command(delivery):
            continue
        try:
            _handle(delivery)
        except Exception as error:
            _postpone(delivery, error)


def _due() -> QuerySet[Delivery]:
    return Delivery.objects.filter(is_due(), state=Delivery.State.WAITING)


def _handle(delivery: Delivery) -> None:
    projects = list(Project.objects.filter(github=delivery.repository).order_by("pk"))
    effects = [_effect_of(delivery, project) for project in projects]
    with transaction.atomic():
        # The update is conditional, so that only one of two schedulers applies the effects.
        if not _if_waiting(delivery).update(state=Delivery.State.HANDLED):
            return
        for project in projects:
            project.lock()
        results = [effect() for effect in effects]
        notes = [
            f"{project.name}: {result.note}" if len(projects) > 1 else result.note
            for project, result in zip(projects, results, strict=True)
        ]
        ignored = all(result.ignored for result in results)
        delivery.state = Delivery.State.IGNORED if ignored else Delivery.State.HANDLED
        delivery.note = without_nul("\n".join(notes)) or "No project watches this repository now."
        delivery.save(update_fields=["state", "note"])
        delivery.runs.add(*(run for result in results for run in result.queued))


def _effect_of(delivery: Delivery, project: Project) -> Effect:
    match event := EVENTS[delivery.event].model_validate_json(delivery.payload):
        case PushEvent():
            return _push(project, event, delivery)
        case PullEvent():
            return pulls.handle(project, event.pull_request, event.action)
        case MergeGroupEvent():
            return merge_queue.handle(project, event)
        case CommentEvent():
            return commands.obey(project, event, delivery.received_at)
        case CheckEvent():
            return commands.run_again(project, event.check_run)
    return lambda: Handled("The webhook works.")


def _push(project: Project, event: PushEvent, delivery: Delivery) -> Effect:
    if event.ref != f"refs/heads/{project.options.branch}":
        return ignore(f'The watched branch is "{project.options.branch}".')
    if project.paused_at:
        return ignore("The project is paused. Its commits are queued when it resumes.")
    # Two webhooks may bring one push, and the second would revive runs that were skipped.
    same = Delivery.objects.filter(payload=delivery.payload).exclude(state__in=_UNHANDLED)
    if project.branch().filter(sha=event.after).exists() and same.exists():
        return ignore("The same push was handled before.")
    # A commit is never tracked twice, so this is safe to repeat and need not wait for the effect.
    unseen = [] if event.before.strip("0") else queue_push(project, after=event.after)
    # A new branch has no `before`. Its tip counts even if the project was added after the push.
    runs = unseen or queue_push(project, event.before, event.after)
    if not runs:
        return ignore("Its commits have their runs already, or no scenario measures them.")
    return lambda: Handled(f"Queued {count_of(len(runs), 'run')}.", runs)


def _follows_a_waiting_command(delivery: Delivery) -> bool:
    """After an outage, "cancel" must not overtake the "run" that it was meant for."""
    if delivery.event != "issue_comment":
        return False
    earlier = Delivery.objects.filter(
        state=Delivery.State.WAITING,
        event=delivery.event,
        repository=delivery.repository,
        pk__lt=delivery.pk,
    )
    issue = CommentEvent.model_validate_json(delivery.payload).issue
    return any(CommentEvent.model_validate_json(each.payload).issue == issue for each in earlier)


def _postpone(delivery: Delivery, error: Exception) -> None:
    failures = delivery.attempts + 1
    is_too_old = timezone.now() - delivery.received_at > GIVE_UP_AFTER
    _if_waiting(delivery).update(
        state=Delivery.State.FAILED if is_too_old else Delivery.State.WAITING,
        note=log_failed_try(f"delivery {delivery.pk}", error, delivery.note),
        attempts=failures,
        next_try_at=next_try_at(failures, error),
    )


def _if_waiting(delivery: Delivery) -> QuerySet[Delivery]:
    return Delivery.objects.filter(pk=delivery.pk, state=Delivery.State.WAITING)
