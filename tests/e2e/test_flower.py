"""Runs as Celery's own tools see them, through real Redis and a real Flower."""

import contextlib
import json
import subprocess
import sys

import httpx
import redis
from celery import Celery

from perfci.system.broker import WORKERS_QUEUE
from perfci.system.processes import ProcessTree, free_port
from tests.support.clusters import private_network
from tests.support.deployment import one_run_suite
from tests.support.service import PERFCI, Service, redis_server


def test_each_run_is_a_task_that_no_message_forges_and_that_needs_no_broker(
    toy_repository, tmp_path
):
    with contextlib.ExitStack() as held:
        held.enter_context(private_network())
        brokering = held.enter_context(contextlib.ExitStack())
        url, port = brokering.enter_context(redis_server()), free_port()
        service = held.enter_context(Service(tmp_path / "service", PERFCI_BROKER_URL=url))
        flower = [sys.executable, "-m", "celery", f"--broker={url}", "flower", f"--port={port}"]
        flower += ["--address=127.0.0.1", "--enable_events=false"]
        env = service.env | {"FLOWER_UNAUTHENTICATED_API": "true"}
        held.enter_context(ProcessTree(flower, env=env, log_path=tmp_path / "log", stop_grace_s=1))
        service.perfci("project", "add", one_run_suite(toy_repository))
        for speed in ({"exit_with": 1}, {}):
            toy_repository.commit(files={"speed.json": json.dumps(speed)})
        service.perfci("track", "toy", "..main")
        # Only now, or its first poll could queue any of these commits ahead of the others.
        service.up("--no-worker")
        server = held.enter_context(redis.Redis.from_url(url))
        service.eventually(server.pubsub_numpat)

        def work_once():
            argv = [PERFCI, "worker", "--once", "--gpus", "none"]
            subprocess.run(argv, env=service.elsewhere(tmp_path / "box"), check=True)

        def shown():
            tasks = httpx.get(f"http://127.0.0.1:{port}/api/tasks", trust_env=False).json()
            return {key: (t["name"], t["args"], t["state"]) for key, t in tasks.items()}

        work_once()
        work_once()
        expected = {
            "run-1-attempt-1": ("perfci.run", "[1]", "SUCCESS"),
            "run-2-attempt-1": ("perfci.run", "[2]", "FAILURE"),
        }
        service.eventually(lambda: shown() == expected)
        assert server.keys("*perfci-runs-*") == []

        service.http.post("/api/v1/projects/toy/pause").raise_for_status()
        worker = service.worker(tmp_path / "box")
        with Celery(broker=url, set_as_current=False) as forger:
            forger.send_task("perfci.run", [3], task_id="forged", queue=WORKERS_QUEUE)
            service.eventually(lambda: "forged" in shown())
            forger.control.shutdown()
        assert service.items("projects/toy/runs")[2]["state"] == "queued"

        brokering.close()
        service.http.post("/api/v1/projects/toy/resume").raise_for_status()
        states = [run["state"] for run in service.settled_runs("toy")]
        assert (states, worker.process.poll()) == (["done", "failed", "done"], None)
