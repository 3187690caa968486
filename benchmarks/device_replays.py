"""Whole jobs on real engines over the simulated device. They are timed, so keep the host quiet.

Usage: python -m benchmarks.device_replays FOLDER JOB [CLONE] [--prepare]

Run a job with --prepare first, which installs into FOLDER, and then in a network namespace.

router   CLONE is of vllm-project/production-stack, whose router lost its prefix affinity until
         4d750c9a. It needs Python 3.12 and `tests/engines/setup.sh current`. Target: "regressed" in
         TTFT, with `lost-prefix-caching` first and no false cause.
pins     A repository moves its pin across four vLLM releases, served with two tensor-parallel
         ranks, and then one commit turns asynchronous scheduling off. It installs 25 GB. Target:
         `perfci up` charts every commit, and sends one mail, with that commit and its cause.
llumnix  CLONE is of llumnix-project/llumnix-ray. This is the manual's replay of the incident, with
         the suite that `perfci init` writes. Target: one mail, with the revert and its cause.
"""

import argparse
import contextlib
import os
import shutil
import subprocess
import time
import tomllib
from pathlib import Path

import click
import tomli_w

from tests.support.engines import ENGINES
from tests.support.repositories import Repository
from tests.support.service import PERFCI, Service
from tests.support.smtp import Inbox, text_of
from workers.commands.presenting import present
from workers.standalone.runner import Standalone

TIMEOUT_S = 2 * 3600
FIX = "4d750c9a"
MODEL = "perfci/simulated-chat"
RELEASES = ("0.23.0", "0.24.0", "0.35.0", "0.36.0")
INCIDENT_FIX = "e2bbda6f"

ROUTER_SUITE = f"""
[project]
name = "production-stack"
repo = "CLONE"

[targets.vllm]
kind = "vllm"
interpreter = "{ENGINES}/current"

[targets.router]
kind = "command"
fronts = "vllm"
python = "3.12"
install = ["."]
command = '''vllm-router --host {{host}} --port {{port}} --service-discovery static
  --static-backends {{upstreams_csv}} --static-models {MODEL},{MODEL}
  --routing-logic prefixaware --prefix-min-match-length 256'''

[scenarios.chat]
subject = "router"
device = "simulated"
model = "{MODEL}"
step_model = "70b-1xh200"
instances = 2
max_rounds = 8
watch = ["ttft_mean_ms"]

[scenarios.chat.workload]
concurrency = 1
requests = 20
warmup_requests = 5
turns = 5
prompt_tokens = 1000
output_tokens = 16
"""
PINS_SUITE = f"""
[project]
name = "pinned"
repo = "repo"
notify = ["perf@example.org"]

[targets.vllm]
kind = "vllm"
install = ["-r requirements.txt"]
args = "--config {{checkout}}/serve.yaml"

[scenarios.chat]
subject = "vllm"
device = "simulated"
model = "{MODEL}"
engine_args = "--tensor-parallel-size 2"
rounds = "auto"
max_rounds = 8
watch = ["step_gap_ms"]
min_effect_pct = 1.5
workload = {{ concurrency = 24, requests = 48, warmup_requests = 24, output_tokens = 64 }}
"""


def prepared(folder, *arguments):
    subprocess.run([PERFCI, "prepare", *arguments], env=in_home(folder), check=True)


def in_home(folder):
    return os.environ | {"PERFCI_HOME": str(folder / "home")}


def router(folder, clone, *, prepare):
    suite = folder / "router.toml"
    if prepare:
        suite.write_text(ROUTER_SUITE.replace("CLONE", str(clone.resolve())))
        return prepared(folder, suite, FIX, f"{FIX}^")
    os.environ.update(in_home(folder))
    host = Standalone(suite, (), "none")
    plan = host.plan("compare", host.scenarios[0], host.commit(f"{FIX}^"), host.commit(FIX))
    # As in a pull request's check, the reference that both sides share is not launched.
    plan = plan.model_copy(update={"run_shared_reference": False})
    return present(host.compare([plan], always_profile=False), False, None, None)


def pins(folder, _, *, prepare):
    suite = folder / "pins.toml"
    if not prepare:
        return tracked(folder, suite, "pinned", f"main~{len(RELEASES) + 1}..main")
    shutil.rmtree(folder / "repo", ignore_errors=True)
    repository = Repository(folder / "repo")
    suite.write_text(PINS_SUITE)
    repository.commit("Start", {"serve.yaml": "max-num-seqs: 64\n"})
    commits = [
        repository.commit(f"Use vLLM {release}", {"requirements.txt": f"vllm=={release}\n"})
        for release in RELEASES
    ]
    repository.commit("Schedule in step", {"serve.yaml": "no-async-scheduling: true\n"})
    return prepared(folder, suite, *commits)


def llumnix(folder, clone, *, prepare):
    own, scenario = folder / "llumnix-ray", ("--scenario", "chat-simulated")
    suite = own / "perfci.toml"
    if not prepare:
        return tracked(folder, suite, "replay", "replay~2..replay", *scenario)
    shutil.rmtree(own, ignore_errors=True)
    git = ["git", "-C", own, "-c", "user.name=perfci", "-c", "user.email=perfci@example.org"]
    subprocess.run(["git", "clone", "-q", clone, own], check=True)
    subprocess.run([*git, "switch", "-qc", "replay", INCIDENT_FIX], check=True)
    subprocess.run([*git, "revert", "--no-edit", INCIDENT_FIX], check=True)
    subprocess.run([PERFCI, "init", own], env=in_home(folder), check=True)
    tables = tomllib.loads(suite.read_text())
    edits = {"name": "replay", "repo": ".", "branch": "replay", "notify": ["perf@example.org"]}
    suite.write_text(tomli_w.dumps(tables | {"project": tables["project"] | edits}))
    return prepared(folder, suite, *scenario, "replay~1", "replay")


def tracked(folder, suite, project, *what):
    """Track commits through `perfci up` until nothing is left to run, and print its mail."""
    inbox, began = Inbox(), time.monotonic()
    with inbox, Service(folder / "home", PERFCI_EMAIL_URL=inbox.url, UV_OFFLINE="1") as service:
        subprocess.run([PERFCI, "project", "remove", project, "--yes"], env=service.env)
        service.perfci("project", "add", suite)
        service.perfci("track", project, *what)
        service.up()
        quiet_polls = 0
        # An investigation queues its next run a moment after the last one ends.
        while quiet_polls < 3 and time.monotonic() < began + TIMEOUT_S:
            time.sleep(5)
            # Runs that need a GPU stay queued.
            runs = [run for run in service.items(f"projects/{project}/runs") if run["simulated"]]
            quiet_polls = quiet_polls + 1 if all(run["ended_at"] for run in runs) else 0
        points = f"Point.objects.filter(series__project__name={project!r})"
        charted = service.query(f"{points}.values('commit').distinct().count()")
    print(f"{charted} commits charted by {len(runs)} runs in {time.monotonic() - began:.0f} s")
    for mail in inbox.mails:
        print(f"\nSubject: {mail['Subject']}\n{text_of(mail)}")


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (router, pins, llumnix)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("clone", type=Path, nargs="?")
    parser.add_argument("--prepare", action="store_true")
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    with contextlib.suppress(click.exceptions.Exit):
        jobs[options.job](options.folder.resolve(), options.clone, prepare=options.prepare)
