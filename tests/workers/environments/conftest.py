import subprocess
import threading

import pytest

from tests.support.packages import write_wheel
from tests.support.plans import plan_for
from workers.environments.environment import Environments
from workers.environments.locks import LocalLocks
from workers.workspace.workspace import open_workspace


@pytest.fixture
def index(tmp_path):
    folder = tmp_path / "index"
    folder.mkdir()
    write_wheel(folder, "tool", "1.0", {"tool.py": "print('one')"})
    return folder


@pytest.fixture
def plan_with(repository, index):
    """A plan whose subject has these keys. OFFLINE stands for the options that name `index`."""

    def plan(commit, keys):
        keys = keys.replace("OFFLINE", f'"--no-index", "--find-links {index}"')
        target = f'[targets.mine]\nkind = "command"\ncommand = "serve"\n{keys}\n'
        return plan_for(repository, commit, f'{target}[scenarios.chat]\nsubject = "mine"')

    return plan


@pytest.fixture
def environment_of(plan_with):
    def build(commit, keys, pins=None):
        with open_workspace(trusted=True, cancelled=threading.Event()) as workspace:
            environments = Environments(plan_with(commit, keys), workspace, LocalLocks())
            return environments.of("mine", commit, pins)

    return build


@pytest.fixture
def printed_by():
    def run(environment, module):
        argv = [environment.python, "-m", module]
        return subprocess.run(argv, cwd="/", check=True, capture_output=True, text=True).stdout[:-1]

    return run
