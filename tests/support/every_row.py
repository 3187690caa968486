"""Fill PERFCI_HOME through the service's own code, with a row of every model and each kind of file.

Its trials are simulated. `python -m tests.support.every_row` names no path of this host, so a
backup of its work can be kept as a snapshot: see fixtures/snapshots/README.md.
"""

import gzip
import io
import json
import os
import tempfile
from datetime import timedelta
from pathlib import Path
from unittest import mock

import numpy as np

from dashboard.bootstrap import start_django
from perfci.diagnose.diagnosis import diagnose
from perfci.diagnose.evidence import Evidence
from perfci.formats.placing import Place, placed
from perfci.formats.reader import read_results
from perfci.system.home import home_dir
from perfci.wire.claims import LockText, Renewal
from perfci.wire.results import Command, Plan, Progress, RunResult
from tests.support import profiles, webhooks
from tests.support.github import REPOSITORY, TOKEN, GitHub
from tests.support.repositories import Repository
from tests.support.simulated_trials import trial_of

REPO = "https://git.example.org/toy.git"
PASSWORD = "an example password"
SUITE = f"""
[project]
name = "toy"
repo = "{REPO}"
github = "{REPOSITORY}"
notify = ["perf@example.org", "gone@example.org"]
daily_gpu_hours = 12

[targets.toy]
kind = "command"
command = "{{python}} server.py {{port}} {{store.port}}"
env = {{ GREETING = "größer" }}
processes = [{{ name = "store", command = "store {{port}}" }}]

[targets.vllm]
kind = "vllm"

[scenarios.chat]
subject = "toy"
reference = "vllm"
model = "example/tiny"
simulated = "every figure is drawn at random"
gpus_per_instance = 1
rounds = 2
max_rounds = 6
min_effect_pct = {{ default = 5 }}
watch = ["tpot_p50_ms"]
workload = {{ concurrency = 4, requests = 8 }}
"""


def fetching_from(path):
    """The variables with which git finds REPO at `path`, and goes to no network."""
    rule = {"GIT_CONFIG_KEY_0": f"url.{path}.insteadOf", "GIT_CONFIG_VALUE_0": REPO}
    return {"GIT_CONFIG_COUNT": "1", "GIT_ALLOW_PROTOCOL": "file", **rule}


def main():
    with tempfile.TemporaryDirectory() as folder, GitHub() as github:
        os.environ.update(
            fetching_from(folder),
            PERFCI_GITHUB_API_URL=github.url,
            PERFCI_GITHUB_TOKEN=TOKEN,
            PERFCI_GITHUB_WEBHOOK_SECRET=webhooks.SECRET,
            PERFCI_PUBLIC_URL="http://perf.example.org",
        )
        (home_dir() / "secret-key").write_text("an example key, which guards nothing " * 2)
        start_django()
        _live(Repository(Path(folder)), github)


def _live(repository, github):
    from django.db import OperationalError
    from django.test import Client

    from dashboard.actions.projects import save_project
    from dashboard.github import deliveries, polling
    from dashboard.github.handling import handle_deliveries, repositories_due
    from dashboard.imports.storing import store
    from dashboard.models import Outbox, Subscription, Token, Unsubscribed, User, Worker
    from dashboard.notify.delivery import send_due
    from dashboard.notify.notices import review_health
    from dashboard.scheduling.tracking import track
    from tests.support.scripted_worker import ScriptedWorker, commit_at_speed

    def post(event, payload):
        body, headers = webhooks.signed(event, payload)
        answer = Client().post("/webhooks/github", body, "application/json", headers=headers)
        assert answer.status_code in (200, 202), answer.content

    def work():
        while held := worker.claim():
            _carry_out(worker, held)
        for channel in Outbox.Channel:
            send_due(channel)

    shas = [commit_at_speed(repository, 1.3 if n > 2 else 1, f"Change {n}") for n in range(5)]
    forced_away = commit_at_speed(repository, 1.3, "Break the build", broken=True)
    save_project(SUITE.replace("daily_gpu_hours = 12", "daily_gpu_hours = 6"), "perfci.toml", None)
    project, _ = save_project(SUITE, "perfci.toml", None)
    user = User.objects.create_user("admin", "admin@example.org", PASSWORD, is_maintainer=True)
    Token.matching(Token.issue("revoked", "read", user)).revoke()
    Subscription.start(user, project)
    Unsubscribed.add(project, "gone@example.org")
    worker = ScriptedWorker(gpus=1, labels=("small",))
    track(project, "..")
    work()
    project.alerts.get().acknowledge(user, "Looking into it")

    repository.git("reset", "-q", "--hard", f"{forced_away}~1")
    polling.poll_project(project.pk)
    github.pulls[7] = webhooks.pull(webhooks.commit_on_pull(repository), shas[-1])
    post("pull_request", webhooks.pull_event("opened", github.pulls[7]))
    for name in repositories_due():
        handle_deliveries(name)
    work()
    rows = "".join(f"{sha},{20 + n % 2}\n" for n, sha in enumerate(shas))
    store(project, placed(read_results(f"commit,ttft_mean_ms\n{rows}", "earlier.csv"), Place()))

    for name in ("cancelled", "running", "queued"):
        (run,), _ = track(project, commit_at_speed(repository, 1.3, f"Leave a run {name}"))
        if name == "cancelled":
            run.cancel("no longer wanted")
        elif name == "running":
            progress = Progress(activity="round 1", trials_planned=4, remaining_s=60)
            worker.put(worker.claim(), "lease", Renewal(progress=progress))
    dispatcher = {"identity": "d", "name": "slurm", "cluster": "Slurm", "session": "0" * 32}
    dispatcher |= {"max_jobs": 1, "max_gpus_per_job": 8, "labels": ["small"]}
    worker.http.post("/api/v1/dispatch", dispatcher, "application/json")
    Worker.objects.update(seen_at=project.created_at - timedelta(hours=1))
    review_health()
    # As when the database is busy.
    with mock.patch.object(deliveries, "store", side_effect=OperationalError):
        post("push", webhooks.push(shas[0], shas[1]))


def _carry_out(worker, held):
    plan = Plan(**held.plan)
    worker.put(held, "locks/0a", LockText(family="0b", text="vllm==0.6.3\n"))
    if plan.kind == "profile":
        result, files = _profiled(("base", "head"))
    else:
        result = worker.simulate(held)
        # One run's files stand for all, to keep a snapshot small.
        files = {(0, "head"): _measured_files()} if held.run == 4 else {}
    for (number, arm), named in files.items():
        for name, data in named.items():
            assert worker.put(held, f"files/{number}/{arm}/{name}", data).status_code == 204
    for trial in result.trials:
        more = {"commit": plan.base if trial.arm == "base" else plan.head}
        more["packages"] = {"vllm": "0.6.3"}
        if (trial.round, trial.arm) in files:
            more["commands"] = (Command(argv=("python", "server.py"), env={"A": "1"}, cwd="toy"),)
            more["metrics"] = trial.metrics | {"gpu_util_mean_pct": 70.0}
            more |= {"errors": {"reset by peer": 1}, "notes": ("A note.",)}
            more["spent_s"] = {"launch": 2.5, "measure": 8.0}
        assert worker.put(held, "trial", trial.model_copy(update=more)).status_code == 204
    assert worker.put(held, "result", result).status_code == 204


def _measured_files():
    def packed(**arrays):
        np.savez_compressed(file := io.BytesIO(), **arrays)
        return file.getvalue()

    return {
        "server.log": b"The server is ready.\n",
        "samples.npz": packed(ttft_ms=np.linspace(18, 30, 8), tpot_ms=np.linspace(24, 28, 8)),
        "gpus.npz": packed(at_s=np.arange(4.0), gpu=np.zeros(4), util_pct=np.full(4, 70.0)),
    }


def _profiled(arms):
    files, sides = {}, []
    with tempfile.TemporaryDirectory() as folder:
        for arm in arms:
            stacks = {"main: step > execute": 900, "main: step > audit": 300 * (arm == "head")}
            events = profiles.engine_events(3, synchronous=arm == "head")
            texts = {"stacks-0.folded.gz": profiles.folded(stacks)}
            texts["torch-trace.json.gz"] = profiles.trace(events)
            files[0, arm] = {name: gzip.compress(text.encode()) for name, text in texts.items()}
            paths = [Path(folder, arm + name) for name in texts]
            for path, data in zip(paths, files[0, arm].values(), strict=True):
                path.write_bytes(data)
            flags = Command(argv=("server.py", "--audit", json.dumps(arm == "head")))
            more = {"commands": [flags], "packages": {"numpy": f"2.{len(sides)}"}}
            sides.append(Evidence(stacks=paths[:1], torch_trace=paths[1], **more))
        trials = [trial_of(0, arm, arms, {"tpot_p50_ms": 20.0}) for arm in arms]
        return RunResult(state="done", trials=trials, diagnosis=diagnose(*sides)), files


if __name__ == "__main__":
    main()
