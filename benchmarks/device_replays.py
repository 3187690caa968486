"""Two whole jobs on real vLLM over the simulated device. Both are timed, so keep the host quiet.

    python -m benchmarks.device_replays router CLONE

CLONE is of vllm-project/production-stack, whose router lost its prefix affinity until 4d750c9a. It
needs Python 3.12 and `tests/engines/setup.sh current`. Target: "regressed" in TTFT, with
`lost-prefix-caching` first and no false cause. It takes about ten minutes.

    python -m benchmarks.device_replays pins

A repository moves its pin across four vLLM releases, served with two tensor-parallel ranks, and
then one commit turns asynchronous scheduling off. Target: `perfci up` charts every commit, and
sends one mail, with that commit and its cause. It installs 20 GB, and takes half an hour.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.engines import ENGINES
from tests.support.repositories import Repository
from tests.support.service import PERFCI, Service
from tests.support.smtp import Inbox, text_of

TIMEOUT_S = 2 * 3600
FIX = "4d750c9a"
MODEL = "perfci/simulated-chat"
RELEASES = ("0.33.0", "0.34.0", "0.35.0", "0.36.0")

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
step_model = "32b-2xh100"
instances = 2
max_rounds = 8
watch = ["ttft_mean_ms"]

[scenarios.chat.workload]
concurrency = 8
requests = 80
warmup_requests = 5
turns = 5
prompt_tokens = 1000
output_tokens = 32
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
rounds = 2
max_rounds = 8
watch = ["step_gap_ms"]
min_effect_pct = 1.5
workload = {{ concurrency = 24, requests = 48, warmup_requests = 24, output_tokens = 64 }}
"""


def router(folder, clone):
    suite = folder / "perfci.toml"
    suite.write_text(ROUTER_SUITE.replace("CLONE", str(Path(clone).resolve())))
    argv = [PERFCI, "compare", suite, "--base", FIX, "--head", f"{FIX}^", "--json"]
    done = subprocess.run(argv, stdout=subprocess.PIPE, text=True, timeout=TIMEOUT_S)
    (scenario,) = json.loads(done.stdout)["scenarios"]
    print(scenario["outcome"], [cause["kind"] for cause in scenario["causes"]])


def pins(folder):
    repository, suite = Repository(folder / "repo"), folder / "perfci.toml"
    suite.write_text(PINS_SUITE)
    first = repository.commit("Start", {"serve.yaml": "max-num-seqs: 64\n"})
    for release in RELEASES:
        repository.commit(f"Use vLLM {release}", {"requirements.txt": f"vllm=={release}\n"})
    culprit = repository.commit("Schedule in step", {"serve.yaml": "async-scheduling: false\n"})
    inbox = Inbox()
    with inbox, Service(folder / "home", PERFCI_EMAIL_URL=inbox.url) as service:
        service.perfci("project", "add", suite)
        service.perfci("track", "pinned", f"{first}..{culprit}")
        service.up()
        deadline, quiet_polls = time.monotonic() + TIMEOUT_S, 0
        # An investigation queues its next run a moment after the last one ends.
        while quiet_polls < 6 and time.monotonic() < deadline:
            time.sleep(10)
            runs = service.items("projects/pinned/runs")
            quiet_polls = quiet_polls + 1 if all(run["ended_at"] for run in runs) else 0
        charted = service.query("Point.objects.values('commit').distinct().count()")
    print(f"{charted} of {len(RELEASES) + 1} commits are charted. The slow one is {culprit[:7]}.")
    for mail in inbox.mails:
        print(f"\nSubject: {mail['Subject']}\n{text_of(mail)}")


if __name__ == "__main__":
    job = {("router", 3): router, ("pins", 2): pins}.get((*sys.argv[1:2], len(sys.argv)))
    if job is None:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as temp:
        job(Path(temp), *sys.argv[2:])
