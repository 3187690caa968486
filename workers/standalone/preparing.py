"""Install commits and fetch their models ahead of any run."""

import threading
from collections.abc import Sequence
from functools import partial

import click
from packaging.utils import canonicalize_name

from perfci.errors import PerfciError
from perfci.suite.model import by_launch
from perfci.wire.results import Plan
from workers.environments.locks import LocalLocks
from workers.servers.arms import Arm, prepare
from workers.standalone.bisect import listed_releases
from workers.standalone.outages import retrying_outages
from workers.standalone.runner import Standalone
from workers.workspace.workspace import open_workspace

_announce = partial(click.echo, err=True)


def prepare_commits(host: Standalone, revs: Sequence[str]) -> None:
    """Install the given revisions, or the branch's tip if there are none."""
    commits = [host.commit(rev) for rev in revs] or [host.commit(None)]
    for commit in commits:
        for scenario, *_ in by_launch(host.scenarios):
            arms = _prepared_arms(host.plan("track", scenario, commit))
            for note in dict.fromkeys(note for arm in arms for note in arm.notes):
                _announce(note)


def prepare_releases(host: Standalone, package: str, good: str, bad: str) -> None:
    """Install every release that `bisect --package` may ask for. It steps over those that fail."""
    tip, name = host.commit(None), canonicalize_name(package)
    for scenario, *_ in by_launch(host.scenarios):
        plan = host.plan("track", scenario, tip)
        first, *between, last = listed_releases(plan, name, good, bad)
        for version in (first, last, *between):
            try:
                _prepared_arms(plan.model_copy(update={"head_pins": {name: version}}))
            except PerfciError as error:
                if version not in between:
                    raise
                _announce(str(error))


def _prepared_arms(plan: Plan) -> list[Arm]:
    def attempt() -> list[Arm]:
        with open_workspace(trusted=True, cancelled=threading.Event()) as workspace:
            return prepare(plan, workspace, LocalLocks(), _announce).arms

    return retrying_outages(plan, attempt)
