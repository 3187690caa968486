"""A project of one commit and one run, made for a fault that needs a suite of its own."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.drill.outside import url_of
from tests.support import slowdown
from tests.support.repositories import Repository

SERVE = "{python} server.py {port}"
# The toy server under vLLM's name, since only an engine's run depends on the hub.
_AS_VLLM = """
import runpy, sys
sys.argv = ["server.py", sys.argv[sys.argv.index("--port") + 1], "{folder}/speed.json"]
runpy.run_path("{folder}/server.py")
"""

_SUITE = """
[project]
name = "{name}"
repo = "{repo}"
notify = ["perf@example.org"]
poll_s = 0

[targets.toy]
{launch}
{targets}

[scenarios.chat]
subject = "toy"
gpus_per_instance = 0
rounds = 1
min_effect_pct = 90
watch = ["tpot_p50_ms"]
workload = {{ concurrency = 1, requests = 1, warmup_requests = 0, output_tokens = 3 }}
{scenario}
"""


@dataclass(frozen=True)
class SideProject:
    name: str
    # Given its run's row, with `trials`, and the subjects of its mail: whether all is as promised.
    ended_well: Callable[[object, list[str]], bool]


def start(rig, name, remote=None, command=SERVE, targets="", scenario=""):
    """Returns the id of its run. `targets` and `scenario` are further lines of the suite.

    With no `command`, its target is of the kind "vllm".
    """
    repository = Repository(rig.outside.repositories / name)
    files = {
        "server.py": Path(slowdown.__file__).with_name("toy_server.py").read_text(),
        "speed.json": "{}",
        "vllm/__init__.py": "",
        "vllm/entrypoints/openai/api_server.py": _AS_VLLM.format(folder=repository.path),
    }
    repository.commit(name, files)
    repo = url_of(remote, name) if remote else repository.path
    launch = f'kind = "vllm"\ninterpreter = "{sys.executable}"'
    if command:
        launch = f'kind = "command"\ncommand = "{command}"'
    lines = {"launch": launch, "targets": targets, "scenario": scenario}
    rig.post("projects", {"suite": _SUITE.format(name=name, repo=repo, **lines)})
    rig.post(f"projects/{name}/track", {"revisions": "main"})
    query = "SELECT r.id FROM dashboard_run r JOIN dashboard_project p ON p.id = project_id"
    return rig.execute(f"{query} WHERE name = %s", name)[0].id
