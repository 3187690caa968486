import pytest

from dashboard.actions.projects import save_project
from dashboard.models import Outbox
from dashboard.pipeline.run_ended import follow_up_leftovers
from dashboard.scheduling.tracking import track
from tests.support.scripted_worker import ScriptedWorker, commit_at_speed
from tests.support.stored import suite_text


class Watched:
    """A repository, its project, and one worker."""

    def __init__(self, repository):
        self.repository = repository
        self.worker = ScriptedWorker()
        self.commits = []

    def commit(self, *subjects, **speed):
        self.commits += [commit_at_speed(self.repository, each, **speed) for each in subjects]

    def add(self, scenario=""):
        text = suite_text(
            self.repository,
            project='notify = ["perf@example.org"]',
            scenario=f'reference = "plain"\n{scenario}',
        )
        self.project, _ = save_project(text, "perfci.toml", None)

    def track(self, *positions):
        """Track those commits, or all, and return the plans of every run that this led to."""
        for revisions in [self.commits[at] for at in positions] or [".."]:
            track(self.project, revisions)
        return self.work()

    def work(self):
        follow_up_leftovers()
        plans = self.worker.drain()
        assert not self.project.runs.filter(needs_follow_up=True, state="done").exists()
        return plans

    def mails(self, kind="alert"):
        return list(Outbox.objects.filter(kind=kind).order_by("id"))

    def alerts(self):
        return list(self.project.alerts.order_by("id"))


@pytest.fixture
def watched(db, repository):
    return Watched(repository)
