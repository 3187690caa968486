"""What the tests of deployments share."""

import json
import os
from pathlib import Path

from tests.support.stored import suite_text

DEPLOY = Path(__file__).parents[2] / "deploy"

_ONE_SHORT_TRIAL = """
gpus_per_instance = 0
rounds = 1
workload = { concurrency = 2, requests = 2, warmup_requests = 0, output_tokens = 6 }
"""


def bare_environment(**given):
    """This process's, with no setting of perfci's but those given."""
    own = {k: v for k, v in os.environ.items() if not k.startswith(("PERFCI_", "DJANGO_"))}
    return own | {name: str(value) for name, value in given.items()}


def one_run_suite(toy_repository, url=None):
    """Commit once, and return the path of a suite that measures that commit."""
    toy_repository.commit(files={"speed.json": json.dumps({"tpot_ms": 10})})
    text = suite_text(toy_repository, scenario=_ONE_SHORT_TRIAL)
    path = toy_repository.path.parent / "perfci.toml"
    path.write_text(text.replace(str(toy_repository.path), url) if url else text)
    return path
