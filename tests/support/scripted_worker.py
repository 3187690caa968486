"""A worker that speaks the real API in this process, and simulates its trials.

A commit's speed.json may hold "subject" and "reference" (how many times slower each is) and
"broken". Verdicts on the simulated trials are the real ones.
"""

import json
import uuid
from functools import cache

import numpy as np
from django.test import Client

from dashboard.models import Token
from perfci.analysis.verdicts import verdict_of
from perfci.system.git import Mirror
from perfci.wire.claims import Claim, Offer
from perfci.wire.diagnosis import Diagnosis
from perfci.wire.results import Failure, Plan, RunResult, Testbed
from tests.support.simulated_trials import CAUSE, Noise, run_trials


def api_client(scope="full"):
    return Client(headers={"Authorization": f"Bearer {Token.issue('test', scope)}"})


def commit_at_speed(repository, subject=1.0, message="change", **more):
    """Each call changes a file of its own too, so that no two commits share a patch."""
    speed = json.dumps({"subject": subject, **more})
    name = f"src/{len(list(repository.path.glob('src/*')))}.py"
    return repository.commit(message, {"speed.json": speed, name: f"# {name}\n"})


@cache
def _speed_at(repo, sha):
    return json.loads(Mirror(repo).read_file(sha, "speed.json") or "{}")


class ScriptedWorker:
    def __init__(self, gpus=0, cpu="simulated", sandbox=False, noise_pct=0.2, labels=(), gpu=None):
        self.http = api_client("worker")
        self.offer = Offer(
            identity=uuid.uuid4().hex,
            name="scripted",
            testbed=Testbed(cpu=cpu, cpu_count=1, gpu=gpu, gpu_driver=gpu and "550"),
            gpus=tuple(range(gpus)),
            sandbox=sandbox,
            labels=labels,
        )
        self.noise = Noise(noise_pct)
        # May answer a plan in the simulation's place.
        self.interfere = lambda plan: None

    def claim(self):
        answer = self.http.post("/api/v1/claims", self.offer.model_dump_json(), "application/json")
        assert answer.status_code in (200, 204), answer.content
        return Claim(**answer.json()) if answer.status_code == 200 else None

    def put(self, held, path, body):
        content = body if isinstance(body, bytes) else body.model_dump_json()
        return self.http.put(self.url(held, path), content, "application/json")

    def url(self, held, path):
        return f"/api/v1/runs/{held.run}/attempts/{held.attempt}/{path}"

    def carry_out(self, held):
        plan = Plan(**held.plan)
        result = self.interfere(plan) or self.simulate(held)
        for trial in result.trials:
            assert self.put(held, "trial", trial).status_code == 204
        assert self.put(held, "result", result).status_code == 204
        for other in held.beside:
            self.carry_out(other)

    def drain(self):
        """Work until no run fits, and return the plans in the order in which they came."""
        plans = []
        while held := self.claim():
            plans.append(Plan(**held.plan))
            assert len(plans) < 200, "the queue never empties"
            self.carry_out(held)
        return plans

    def simulate(self, held, head_slowdown=1):
        plan = Plan(**held.plan)
        speeds = {
            arm: _speed_at(plan.repo, sha)
            for arm, sha in [("head", plan.head), ("base", plan.base)]
            if sha
        }
        for arm, speed in speeds.items():
            if speed.get("broken"):
                failure = Failure(stage="build", reason="syntax error", arm=arm)
                return RunResult(state="failed", failure=failure)
        if plan.kind == "profile":
            return RunResult(state="done", diagnosis=Diagnosis(causes=(CAUSE,)))
        arms = {arm: speed.get("subject", 1) for arm, speed in speeds.items()}
        arms["head"] *= head_slowdown
        references = {f"{arm}-reference": each.get("reference", 1) for arm, each in speeds.items()}
        if plan.scenario.reference and (not plan.base or len(set(references.values())) > 1):
            arms |= references
        scenario = plan.scenario.model_copy(update={"rounds": plan.scenario.track_rounds})
        plan = plan.model_copy(update={"scenario": scenario})
        trials = run_trials(plan, arms, np.random.default_rng(held.run), self.noise)
        return RunResult(state="done", trials=trials, verdict=verdict_of(plan, trials))
