"""Whether the service can work. The broker is left out: without it work only starts later."""

from django.db import Error
from django.db.models import QuerySet

from dashboard.models import Run
from dashboard.scheduling import heartbeats

# What can be wrong with a job. While it is, its scheduler sends a heartbeat named "PROBLEM JOB".
JOB_PROBLEMS = {"stuck": "is stuck", "failing": "keeps failing"}


def service_problem() -> str | None:
    try:
        if "scheduler" not in heartbeats.alive():
            return "the scheduler is not running"
        problems = job_problems()
        if runs_not_followed_up().exists():
            problems.append("the follow-up of finished runs keeps failing")
        return "; ".join(problems) or None
    except Error:
        return "the database does not answer"


def job_problems() -> list[str]:
    named = (part.partition(" ") for part in heartbeats.alive())
    return [
        f'the scheduler\'s job "{job}" {JOB_PROBLEMS[problem]}'
        for problem, _, job in named
        if problem in JOB_PROBLEMS
    ]


def runs_not_followed_up() -> QuerySet[Run]:
    return Run.objects.filter(needs_follow_up=True, follow_up_error__isnull=False)
