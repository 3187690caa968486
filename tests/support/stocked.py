"""A site with one of everything that a route can name, and the routes themselves."""

import re
from contextlib import contextmanager
from pathlib import Path

from django.db import transaction
from django.urls import URLResolver, get_resolver
from django.utils import timezone

from dashboard.actions.projects import save_project
from dashboard.models import Outbox, Run, Token, Trial, User, Worker
from dashboard.notify.recipients import unsubscribe_url
from dashboard.scheduling.tracking import track
from perfci.wire.results import Failure, RunResult
from tests.support.scripted_worker import commit_at_speed
from tests.support.site import Site

NAME = "hushed"
PASSWORD = "correct horse battery"
RESULTS_FILE = Path(__file__).parents[2] / "fixtures" / "results" / "vllm.json"

_PARAMETER = re.compile(r"\(\?P<(\w+)>[^)]*\)|<(?:\w+:)?(\w+)>")


def routes(resolver=None, prefix="/"):
    """Every path that the service answers, such as "/runs/{pk}/"."""
    found = set()
    for each in (resolver or get_resolver()).url_patterns:
        own = _PARAMETER.sub(lambda match: f"{{{match[1] or match[2]}}}", str(each.pattern))
        path = prefix + re.sub(r"[\\^$]", "", own)
        found |= routes(each, path) if isinstance(each, URLResolver) else {path}
    return found


@contextmanager
def undone():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


class Stocked(Site):
    """An alert with its evidence, a failed run, and a run that `worker` holds as `held`."""

    def __init__(self, repository):
        super().__init__(repository)
        self.add(1, 1.3)
        self.project.delete()
        self.suite = self.suite.replace('name = "toy"', f'name = "{NAME}"')
        self.project, _ = save_project(self.suite, "perfci.toml", None)
        self.done = track(self.project, "..")[0][0]
        self.worker.drain()
        self.alert = self.project.alerts.get()
        self.trial = Trial.objects.filter(run=self.done).earliest("pk")
        self.trial.folder.mkdir(parents=True)
        for name in ("server.log", "samples.npz"):
            (self.trial.folder / name).write_text("a line\n")
        self.failed = self._claim_a_new_commit()
        failure = Failure(stage="build", reason="syntax error")
        self.worker.put(self.failed, "result", RunResult(state="failed", failure=failure))
        log = Run.objects.get(pk=self.failed.run).failure_log_path(1)
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_text("a line\n")
        self.held = self._claim_a_new_commit()
        Token.issue("spare", "read")
        User.objects.create_user("spare", "spare@example.org", password=PASSWORD)
        self._message = Outbox.objects.create(
            key="spare", channel="mail", kind="notice", payload={}
        )
        self._dropped = Outbox.objects.create(
            key="dropped", channel="mail", payload={}, sent_at=timezone.now(), dropped_because="550"
        )
        self._idle_worker = Worker.objects.earliest("pk")
        self._idle_worker.pk, self._idle_worker.identity = None, "ff"
        self._idle_worker.save()
        self.project.earlier_suites.create(text=f"# Earlier\n{self.suite}")
        self.project.imports.create(result_count=0)
        self.project.pull_requests.create(
            repository=self.project.github,
            number=7,
            from_fork=False,
            is_open=True,
            labelled=False,
            updated_at=timezone.now(),
        )

    def _claim_a_new_commit(self):
        track(self.project, commit_at_speed(self.repository, 1.3))
        return self.worker.claim()

    def values_for(self, route):
        """What its parameters must be for it to find something."""
        runs = {
            "/cancel|/attempts/": self.held.run,
            "/retry|/failure": self.failed.run,
            "/diagnose": self.alert.run_id,
        }
        run = next((pk for words, pk in runs.items() if re.search(words, route)), self.done.pk)
        ids = {
            "alerts": self.alert.pk,
            "investigations": self.alert.investigations.first().pk,
            "outbox": (self._dropped if "/resend" in route else self._message).pk,
            "people": User.objects.get(username="spare").pk,
            "runs": run,
            "series": self.project.series.first().pk,
            "tokens": Token.objects.get(name="spare").pk,
            "trials": self.trial.pk,
            "workers": self._idle_worker.pk,
            "suites": self.project.earlier_suites.earliest("pk").pk,
            "imports": self.project.imports.earliest("pk").pk,
            "pulls": 7,
            "reset": "MQ",
            "projects": NAME,
            "charts": "tpot",
            "commits": self.commits[1],
            "unsubscribe": unsubscribe_url(self.project, "a@example.org").split("/")[-2],
        }
        ids["users"] = ids["people"]
        values = {"attempt": 1, "round": 0, "arm": "head", "name": "server.log", "token": "spent"}
        values |= {"key": "ab", "family": "cd", "format": "csv" if "/export" in route else "svg"}
        for before, name in re.findall(r"(\w+)/\{(\w+)\}", route):
            values[name] = ids.get(before, values.get(name))
        return {name: values[name] for name in re.findall(r"\{(\w+)\}", route)}
