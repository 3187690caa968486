import re

import click

from perfci.errors import BadInput
from workers.commands.options import placement_options


@click.command()
@placement_options
@click.option("--label", "labels", multiple=True, help="For scenarios to ask for; repeatable.")
@click.option("--name", help="How the dashboard shows this worker.  [default: the host's name]")
@click.option("--once", is_flag=True, help="Take at most one run, and leave.")
def command(
    gpus: str | None, ray: str | None, labels: tuple[str, ...], name: str | None, once: bool
) -> None:
    """Join a service as a worker.

    Needs PERFCI_SERVICE_URL and PERFCI_TOKEN. With PERFCI_BROKER_URL it starts runs at once;
    without, within five seconds.
    """
    import logging.config
    import socket

    from perfci.system.api_client import Remote
    from perfci.system.logs import log_config
    from workers.daemon.main import work_until_stopped
    from workers.placement.choice import placement_for
    from workers.workspace.sandbox import sandbox_all_code_by_default

    name, labels = checked_name(name or socket.gethostname()), checked_labels(labels)
    remote = Remote.from_environment()
    sandbox_all_code_by_default()
    placement = placement_for(gpus, ray)
    logging.config.dictConfig(log_config())
    logging.getLogger("workers").info("working for %s on %s", remote.shown, placement.testbed.name)
    work_until_stopped(remote, placement, name, labels, once=once)


def checked_name(name: str) -> str:
    if not name.isprintable() or len(name) > 100:
        raise BadInput("--name: use at most 100 printable characters.")
    return name


def checked_labels(given: tuple[str, ...]) -> tuple[str, ...]:
    from perfci.suite.model import LABEL_PATTERN, MAX_LABELS

    labels = tuple(label.lower() for label in given)
    if len(labels) > MAX_LABELS or not all(re.fullmatch(LABEL_PATTERN, each) for each in labels):
        raise BadInput(
            f"--label: give {MAX_LABELS} at most, each of up to 40 letters, digits, dots or dashes."
        )
    return labels
