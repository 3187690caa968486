"""A project that GitHub and a mail server are wired to, with the test as scheduler and worker."""

import numpy as np
import pytest
from django.utils import timezone

from dashboard.actions.projects import save_project
from dashboard.config.github import Account
from dashboard.config.smtp import Server
from dashboard.github.client import client_for
from dashboard.github.handling import handle_deliveries, repositories_due
from dashboard.models import Alert, Delivery, Outbox, Run, Token
from dashboard.notify.delivery import send_due
from dashboard.pipeline.attempts import end_attempt, start_attempt
from dashboard.pipeline.run_ended import follow_up_leftovers
from dashboard.scheduling.queue import plan_for, queue_run
from perfci.analysis.verdicts import verdict_of
from perfci.wire.claims import Offer
from perfci.wire.diagnosis import Cause, Diagnosis
from perfci.wire.results import Failure, RunResult, Testbed
from perfci.wording.headlines import verdict_summary
from tests.support import webhooks
from tests.support.github import APP_ID, REPOSITORY, TOKEN, GitHub
from tests.support.simulated_trials import Noise, run_trials
from tests.support.smtp import Inbox
from tests.support.stored import suite_text

CAUSE = Cause(
    kind="synchronous-output-processing",
    headline="output processing is synchronous",
    summary="_process_model_outputs runs between steps.",
    advice="Pass the callback to the scheduler.",
)
DID_NOT_BUILD = RunResult(
    state="failed", failure=Failure(stage="build", reason="syntax error", arm="head")
)
PROFILED = RunResult(state="done", diagnosis=Diagnosis(causes=(CAUSE,)))


def measured(plan, slower_pct=0, noise_pct=0.2, reference=False):
    """The result of simulated trials in which head's mean TTFT is slower."""
    arms = {"base": 1.0} if plan.base else {}
    arms["head"] = {"ttft_mean_ms": 1 + slower_pct / 100}
    if reference:
        arms["head-reference"] = 1.0
    trials = run_trials(plan, arms, np.random.default_rng(1), Noise(noise_pct))
    return RunResult(state="done", verdict=verdict_of(plan, trials))


class Site:
    def __init__(self, client, repository):
        self.client, self.repository = client, repository
        self.root = repository.commit("Start", {"server.py": ""})
        self.token = Token.matching(Token.issue("worker", "worker"))
        self.configure()

    def configure(self, project="", scenario="", name="toy"):
        text = suite_text(
            self.repository,
            name=name,
            project=f'github = "{REPOSITORY}"\n{project}',
            scenario=f"min_effect_pct = 2\n{scenario}",
        )
        self.project = save_project(text, "perfci.toml", None)[0]
        return self.project

    def post(self, event, payload, content_type="application/json", **options):
        body, headers = webhooks.signed(event, payload, **options)
        return self.client.post("/webhooks/github", body, content_type, headers=headers)

    def deliver(self, event, payload, **options):
        """Return the newest delivery, once all that follows from it is done."""
        assert self.post(event, payload, **options).status_code in (200, 202)
        self.settle()
        return Delivery.objects.latest("id")

    def settle(self):
        """One turn of the scheduler, as if every pause before a retry had passed."""
        Delivery.objects.update(next_try_at=timezone.now())
        for repository in repositories_due():
            handle_deliveries(repository)
        follow_up_leftovers()
        Outbox.objects.update(next_try_at=timezone.now())
        for channel in Outbox.Channel:
            send_due(channel)

    def propose(self, action="opened", number=7, files=None, start=None, **fields):
        """Push a commit to a pull request, and tell perfci. Returns GitHub's record of it."""
        head = webhooks.commit_on_pull(self.repository, number, files=files, start=start)
        pull = webhooks.pull(head, self.repository.git("rev-parse", "main"), number, **fields)
        self.deliver("pull_request", webhooks.pull_event(action, pull))
        return pull

    def claim(self, sandbox=True):
        testbed = Testbed(cpu="simulated", cpu_count=1)
        offer = Offer(identity="01", name="box", testbed=testbed, sandbox=sandbox)
        return start_attempt(self.token, offer)

    def work(self, result=None, **how):
        """Claim the next run and end it."""
        run = self.claim()
        end_attempt(run, run.attempt, result or measured(run.plan, **how))
        self.settle()
        return run

    def runs(self, **having):
        return list(Run.objects.filter(**having).order_by("id"))

    def open_alert(self, culprit, /, **columns):
        project = save_project(self.project.suite_text, "perfci.toml", None)[0]
        bad = project.commits.get(sha=culprit)
        plan = plan_for(
            project, project.suite.scenarios["chat"], "compare", culprit, base=bad.parent
        )
        queue_run(project, plan, trigger="manual", priority=0)
        run = self.work(slower_pct=6.7, noise_pct=0.01, reference=bool(plan.scenario.reference))
        alert = Alert.objects.create(
            **{
                "project": project,
                "kind": "regression",
                "good": project.commits.get(sha=bad.parent),
                "bad": bad,
                "culprit": bad,
                "summary": verdict_summary(plan, run.verdict),
                "causes_json": [CAUSE.model_dump(mode="json")],
                "run": run,
                **columns,
            }
        )
        alert.evidence.add(run)
        alert.announce()
        self.settle()
        alert.refresh_from_db()
        return alert


@pytest.fixture
def site(db, client, repository, settings):
    settings.GITHUB_WEBHOOK_SECRET = webhooks.SECRET
    return Site(client, repository)


@pytest.fixture
def github(settings):
    with GitHub() as stand_in:
        settings.GITHUB = Account(stand_in.url, token=TOKEN)
        yield stand_in
    client_for.cache_clear()
    assert stand_in.violations == []


@pytest.fixture
def github_app(github, settings):
    settings.GITHUB = Account(github.url, app_id=APP_ID, app_key=github.new_app_key())
    return github


@pytest.fixture
def inbox(settings):
    with Inbox() as server:
        settings.MAIL_SERVER = Server("127.0.0.1", server.port)
        yield server
