"""From a push to its mail on a real Slurm and on real Kubernetes, with no worker standing by."""

import contextlib
import json
import shutil
import signal
import subprocess
from types import SimpleNamespace

import pytest

from tests.support import clusters, webhooks
from tests.support.deployment import DEPLOY
from tests.support.service import PERFCI, Daemon, Service
from tests.support.slowdown import SUITE, slow_files
from tests.support.smtp import Inbox, text_of


def starter(kind):
    return subprocess.check_output([PERFCI, "dispatch", kind, "--print-template"], text=True)


@contextlib.contextmanager
def on_slurm(tmp_path):
    text = starter("slurm")
    with clusters.slurm() as cluster:
        yield SimpleNamespace(
            cluster=cluster,
            env=cluster.env,
            good=text,
            refused=text.replace("##SBATCH --partition=gpu", "#SBATCH --partition=nowhere"),
            refusal="invalid partition specified: nowhere",
            pending=text.replace("##SBATCH --partition=gpu", "#SBATCH --partition=closed"),
            why_pending="PartitionDown",
        )


@contextlib.contextmanager
def on_kubernetes(tmp_path):
    """Both sets of manifests are applied, and the dispatcher has only the rights that they give."""
    text = starter("kubernetes")
    manifests = shutil.copytree(DEPLOY / "kubernetes", tmp_path / "manifests")
    (manifests / "dispatcher" / "job.yaml").write_text(text)
    volume = {"capacity": {"storage": "1Ti"}, "accessModes": ["ReadWriteMany"]}
    with clusters.kubernetes() as cluster:
        for part in ("service", "dispatcher"):
            shutil.copy(manifests / part / f"{part}.env", manifests / part / ".env")
            cluster.kubectl("apply", "--validate=strict", "-k", manifests / part)
        disk = {"metadata": {"name": "disk"}, "spec": {**volume, "hostPath": {"path": "/none"}}}
        cluster.http.post("/api/v1/persistentvolumes", json=disk).raise_for_status()
        token = cluster.kubectl("create", "token", "dispatcher").strip()
        yield SimpleNamespace(
            cluster=cluster,
            env={"KUBECONFIG": str(cluster.kubeconfig("dispatcher", token))},
            good=text,
            refused=text.replace("tolerations:", "toleratons:"),
            refusal='unknown field "spec.template.spec.toleratons"',
            pending=text.replace("# nodeSelector", "nodeSelector"),
            why_pending="didn't match Pod's node affinity/selector",
        )


@pytest.mark.parametrize("kind", ["slurm", "kubernetes"])
def test_a_slow_commit_brings_one_mail_whatever_befalls_the_jobs(kind, toy_repository, tmp_path):
    root = toy_repository.commit("Serve", {"speed.json": json.dumps({"tpot_ms": 15})})
    suite, template = tmp_path / "perfci.toml", tmp_path / "template"
    suite.write_text(SUITE.replace("gpus_per_instance = 0", "gpus_per_instance = 1"))
    with contextlib.ExitStack() as held:
        held.enter_context(clusters.private_network())
        on = held.enter_context({"slurm": on_slurm, "kubernetes": on_kubernetes}[kind](tmp_path))
        inbox = held.enter_context(Inbox())
        settings = {"PERFCI_GITHUB_WEBHOOK_SECRET": webhooks.SECRET, "PERFCI_EMAIL_URL": inbox.url}
        service = held.enter_context(Service(tmp_path / "service", **settings))
        service.up("--no-worker")
        service.perfci("project", "add", suite)
        env = service.elsewhere(tmp_path / "login") | on.env

        def dispatch():
            args = ["dispatch", kind, "--template", template, "--poll-s", 0.5]
            service.daemons.append(Daemon(args, env, tmp_path / "dispatch.log"))
            return service.daemons[-1]

        def get(path):
            return service.http.get(f"/api/v1/{path}").raise_for_status().json()

        def reasons():
            return " ".join(item["reason"] for item in service.items("queue"))

        # What the cluster refuses is told once, in its own words.
        template.write_text(on.refused)
        dispatcher = dispatch()
        service.perfci("track", "toy", root)
        (notice,) = service.eventually(lambda: inbox.mails)
        assert on.refusal in " ".join(text_of(notice).split())
        assert on.cluster.all_jobs() == []

        # A job that is pending says why, outlives its dispatcher, and goes with its run.
        template.write_text(on.pending)
        service.eventually(lambda: on.why_pending in reasons())
        dispatcher.stop(signal.SIGKILL)
        dispatch()
        assert len(on.cluster.all_jobs()) == 1
        service.http.post("/api/v1/runs/1/cancel").raise_for_status()
        service.eventually(lambda: not on.cluster.active_jobs())

        # A job that is killed, and one that is preempted, each cost the round in progress.
        template.write_text(on.good)
        suite.write_text(suite.read_text().replace("rounds = 2\n", "rounds = 6\n"))
        service.perfci("project", "add", suite)
        service.perfci("track", "toy", root)
        for attempt, interrupt in enumerate([on.cluster.kill_jobs, on.cluster.preempt_jobs], 1):

            def has_gained_a_round(attempt=attempt):
                run = get("runs/2")
                return run["attempt"] == attempt and run["rounds"] >= 2 * attempt - 1

            service.eventually(has_gained_a_round)
            interrupt()
        service.settled_runs("toy")
        assert service.query(
            "[(run.state, run.attempt, run.rounds, run.trials.count())"
            " for run in Run.objects.filter(pk=2)]"
        ) == [["done", 3, 6, 6]]

        suite.write_text(suite.read_text().replace("rounds = 6\n", "rounds = 2\n"))
        service.perfci("project", "add", suite)
        culprit = toy_repository.commit("Audit every token", slow_files(toy_repository))
        tip = toy_repository.commit("Say less", {"README": "Less."})
        webhooks.post_to(service, "push", webhooks.push(root, tip))
        service.eventually(lambda: any(culprit[:7] in mail["Subject"] for mail in inbox.mails))
        service.settled_runs("toy")
        service.eventually(lambda: not on.cluster.active_jobs() and not get("fleet")["jobs"])
        assert [worker["name"] for worker in get("fleet")["workers"]] == [kind]

    refused, cleared, alert = (mail["Subject"] for mail in inbox.mails)
    assert "are failing" in refused
    assert "Cleared" in cleared
    assert f"since {culprit[:7]}" in alert
