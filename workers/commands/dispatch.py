from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from workers.commands.options import stacked
from workers.commands.worker import checked_labels, checked_name

if TYPE_CHECKING:
    from workers.dispatch.dispatcher import Cluster
    from workers.dispatch.template import JobTemplate

_shared_options = stacked(
    click.option("--template", type=click.Path(path_type=Path), help="What each job asks for."),
    click.option("--print-template", is_flag=True, help="Print a template to start from."),
    click.option(
        "--max-jobs",
        type=click.IntRange(1, 1000),
        default=2,
        help="The most jobs that are pending or running at once.",
    ),
    click.option(
        "--max-gpus",
        type=click.IntRange(0, 256),
        default=8,
        help="The most GPUs that one job may ask for. With 0, runs use the CPU.",
    ),
    click.option("--label", "labels", multiple=True, help="For scenarios to ask for; repeatable."),
    click.option(
        "--name", help="Tells this dispatcher from others.  [default: the cluster's kind]"
    ),
    click.option(
        "--poll-s",
        type=click.FloatRange(0.1, 30),
        default=2,
        help="How often to ask the service and, while there are jobs, the cluster.",
    ),
)


@click.group("dispatch", context_settings={"show_default": True})
def command() -> None:
    """Submit a cluster job for each run that waits.

    Needs PERFCI_SERVICE_URL and PERFCI_TOKEN, as a worker does.
    """


@command.command()
@_shared_options
def slurm(template: Path | None, **options: Any) -> None:
    """Submit with sbatch, as this user."""
    from workers.dispatch.slurm import Slurm
    from workers.dispatch.template import STARTERS

    starter = STARTERS / "slurm.sh"
    _dispatch(Slurm, starter, template=template or starter, **options)


@command.command()
@_shared_options
@click.option("--namespace", help="[default: the template's, or else kubectl's]")
def kubernetes(namespace: str | None, **options: Any) -> None:
    """Create Jobs, with kubectl's context or this pod's service account."""
    from workers.dispatch.kubernetes import Kubernetes
    from workers.dispatch.template import STARTERS

    starter = STARTERS / "kubernetes.yaml"
    _dispatch(lambda template: Kubernetes(template, namespace), starter, **options)


def _dispatch(
    connect: Callable[["JobTemplate"], "Cluster"],
    starter: Path,
    *,
    template: Path | None,
    print_template: bool,
    max_jobs: int,
    max_gpus: int,
    labels: tuple[str, ...],
    name: str | None,
    poll_s: float,
) -> None:
    import logging.config
    import threading

    from perfci.errors import BadInput
    from perfci.system.api_client import Remote
    from perfci.system.daemons import stop_on_signals
    from perfci.system.logs import log_config
    from workers.dispatch.dispatcher import Dispatcher
    from workers.dispatch.template import JobTemplate

    if print_template:
        click.echo(starter.read_text(), nl=False)
        return
    if template is None:
        raise BadInput("--template is needed, to name the image. --print-template prints one.")
    name, labels = checked_name(name or starter.stem), checked_labels(labels)
    remote = Remote.from_environment()
    cluster = connect(JobTemplate(template.absolute(), asks_for_gpus=max_gpus > 0))
    logging.config.dictConfig(log_config())
    logging.getLogger("workers").info("dispatching %s's runs to %s", remote.shown, cluster.kind)
    stopping = threading.Event()
    stop_on_signals(stopping)
    limits = {"max_jobs": max_jobs, "max_gpus": max_gpus}
    Dispatcher(remote, cluster, name=name, labels=labels, **limits).run(stopping, poll_s)
