"""A project whose runs went through the real queue, and people to look at it."""

import re
from html import unescape

from django.test import Client

from dashboard.actions.projects import save_project
from dashboard.models import User
from dashboard.scheduling.tracking import track
from tests.support.scripted_worker import ScriptedWorker, commit_at_speed
from tests.support.stored import suite_text


class Site:
    def __init__(self, repository):
        self.repository = repository
        self.worker = ScriptedWorker()
        self.maintainer = signed_in("maintainer", is_maintainer=True)
        self.viewer = signed_in("viewer")
        self.visitor = Client()

    def add(self, *speeds, scenario="", message="change"):
        """A speed is how many times slower the subject is, or the whole of its speed.json."""
        self.commits = [
            commit_at_speed(
                self.repository,
                message=message,
                **(each if isinstance(each, dict) else {"subject": each}),
            )
            for each in speeds
        ]
        self.suite = suite_text(self.repository, scenario=f'reference = "plain"\n{scenario}')
        self.project, _ = save_project(self.suite, "perfci.toml", None)

    def queue(self, *speeds, **more):
        self.add(*speeds, **more)
        return track(self.project, "..")[0]

    def measure(self, *speeds, **more):
        runs = self.queue(*speeds, **more)
        self.worker.drain()
        for run in runs:
            run.refresh_from_db()
        return runs

    def read(self, url):
        """The page's words, as a viewer sees them."""
        response = self.viewer.get(url)
        assert response.status_code == 200, response.text
        return words_of(response)


def signed_in(name, **fields):
    client = Client()
    client.force_login(User.objects.create(username=name, email=f"{name}@example.org", **fields))
    return client


def words_of(response):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", response.text)).split())
