"""Build the demo's git repository. Nothing else in perfci knows what its commits do."""

import json
import shutil
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from string import Template

from perfci.metrics import GAP_INSTRUCTIONS, INSTRUCTIONS, STEP_GAP
from perfci.system.git import git

TIMED = ("tpot_p50_ms", "output_tokens_per_s", STEP_GAP)
COUNTED = (INSTRUCTIONS, GAP_INSTRUCTIONS)

_FILES = Path(__file__).with_name("files")
_IDENTITY = ("-c", "user.name=perfci demo", "-c", "user.email=demo@example.org")
# The user's own hooks and signing settings must not apply here.
_OWN_SETTINGS_ONLY = {"GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1"}

_OWN_SCHEDULER = """class CountingScheduler(Scheduler):
    steps = 0

    def schedule(self, block: bool) -> list[Request]:
        self.steps += 1
        return super().schedule(block)


class Layer(Engine):"""

# Each commit's message, and its edits: a file, a passage of it, and what replaces that.
_HISTORY: list[tuple[str, list[tuple[str, str, str]]]] = [
    ("Serve completions through a layer over the engine", []),
    ("Raise the batch limit", [("engine.py", "MAX_BATCH = 64", "MAX_BATCH = 128")]),
    (
        "Cap a request's length",
        [
            (
                "layer.py",
                "+= 1\n",
                "+= 1\n        request.max_tokens = min(request.max_tokens, 4096)\n",
            )
        ],
    ),
    ("Accept longer queues of connections", [("server.py", "size = 128", "size = 512")]),
    (
        "Upgrade the engine to 0.6 and count its steps",
        [
            ("engine.py", 'VERSION = "0.4"', 'VERSION = "0.6"'),
            ("layer.py", "import Engine, Request", "import Engine, Request, Scheduler"),
            ("layer.py", "class Layer(Engine):", _OWN_SCHEDULER),
            (
                "layer.py",
                "__init__()\n",
                "__init__()\n        self.scheduler = CountingScheduler()\n",
            ),
        ],
    ),
    ("Allow longer requests", [("layer.py", "4096", "8192")]),
    (
        "Say what the layer adds",
        [("layer.py", "of the engine.", "of the engine: limits and counts.")],
    ),
]


def build_demo(folder: Path, watch: Sequence[str] = TIMED) -> Path:
    """Make the repository, unless an earlier demo did, and return its suite."""
    suite, repository = folder / "perfci.toml", folder / "repository"
    if suite.exists() and repository.exists():
        return suite
    shutil.rmtree(repository, ignore_errors=True)
    repository.mkdir(parents=True)
    for source in _FILES.glob("*.py"):
        shutil.copyfile(source, repository / source.name)
    git("init", "-q", "-b", "main", cwd=repository, env=_OWN_SETTINGS_ONLY)
    for number, (message, edits) in enumerate(_HISTORY, start=1):
        for name, passage, replacement in edits:
            path = repository / name
            path.write_text(path.read_text().replace(passage, replacement, 1))
        date = datetime.now(UTC) - timedelta(hours=len(_HISTORY) - number)
        dates = {f"GIT_{role}_DATE": f"{date:%FT%T%z}" for role in ("AUTHOR", "COMMITTER")}
        env = _OWN_SETTINGS_ONLY | dates
        git("add", "--all", cwd=repository, env=env)
        git(*_IDENTITY, "commit", "-q", "-m", message, cwd=repository, env=env)
    template = Template((_FILES / "perfci.toml").read_text())
    suite.write_text(template.substitute(watch=json.dumps(list(watch))))
    return suite
