from pathlib import Path

import click

from perfci.errors import PerfciError
from workers.commands.options import suite_options


@click.command("prepare")
@suite_options
@click.argument("revs", metavar="[REV]...", nargs=-1)
def command(suite: Path, names: tuple[str, ...], revs: tuple[str, ...]) -> None:
    """Install commits and fetch models now, to measure them later with no network."""
    import threading
    from functools import partial

    from perfci.wording import failure_sentence
    from workers.environments.locks import LocalLocks
    from workers.failures import StageFailed
    from workers.servers.preparation import prepare
    from workers.standalone.outages import OutageRetries
    from workers.standalone.runner import Standalone
    from workers.workspace.workspace import open_workspace

    host = Standalone(suite, names, gpus="none", only_prepares=True)
    commits = [host.commit(rev) for rev in revs or [None]]
    with open_workspace(trusted=True, cancelled=threading.Event()) as workspace:
        for plan in (host.plan("track", each, sha) for sha in commits for each in host.scenarios):
            retries = OutageRetries()
            while True:
                try:
                    prepare(plan, workspace, LocalLocks(), partial(click.echo, err=True))
                    break
                except StageFailed as error:
                    failure = error.failure
                    if not (failure.outage and retries.wait_to_retry(failure.reason)):
                        said = failure_sentence(plan, failure)
                        raise PerfciError(f"{said}\n{failure.log_tail}".strip()) from error
