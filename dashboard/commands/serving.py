"""The commands that start the service."""

import click

from perfci.commands.output import json_option, print_json


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--gpus", metavar="0-4", help="The local worker's GPUs, or none.  [default: all]")
@click.option("--no-worker", is_flag=True, help="Leave all runs to workers that join.")
@click.option("--only", type=click.Choice(["web", "scheduler"]), help="Run this part alone.")
def up(port: int, host: str, gpus: str | None, no_worker: bool, only: str | None) -> None:
    """Run the dashboard, the scheduler and one local worker."""
    from dashboard.server.up import running_service
    from perfci.errors import BadInput
    from perfci.system.logs import announce

    if gpus is not None and only:
        raise BadInput("--gpus is for the local worker, which --only leaves out. Drop one.")
    worker_args = [] if gpus is None else ["--gpus", gpus]
    with running_service(host, port, None if only or no_worker else worker_args, only) as service:
        where = "as a scheduler alone" if only == "scheduler" else f"at {service.url}/"
        announce(f"perfci is up {where} (Ctrl-C stops it).")
        while service.wait(1):
            pass


@click.command()
@click.option("--no-serve", is_flag=True, help="Exit when the runs end, and open no browser.")
@click.option("--port", type=click.IntRange(1, 65535), help="[default: 8000, or a free one]")
@json_option
def demo(no_serve: bool, port: int | None, as_json: bool) -> None:
    """Find a regression in a small repository, with no GPU.

    The repository's server does real output processing beside a simulated device step.
    """
    import os

    from dashboard.server.up import default_or_free_port, running_service

    os.environ.setdefault("PERFCI_LOG_LEVEL", "warning")
    # The demo's code is perfci's own, so a host that cannot confine it may still run it.
    os.environ.setdefault("PERFCI_SANDBOX", "auto")
    os.environ.setdefault("PERFCI_PORTS", "auto")
    port = port or default_or_free_port()
    with running_service("127.0.0.1", port, ["--gpus", "none"]) as service:
        from dashboard.demo.show import fill_dashboard

        alerts = fill_dashboard(service, open_browser=not no_serve)
        if as_json:
            print_json({"alerts": [alert.model_dump(mode="json") for alert in alerts]})
        elif not alerts:
            click.echo("No regression was confirmed. A busy machine can drown one in noise.")
        for alert in [] if as_json else alerts:
            click.echo(f"Alert at {alert.bad[:7]}: {alert.summary} (simulated: {alert.simulated})")
            for cause in alert.causes[:1]:
                click.echo(f"Cause: {cause.summary}")
        if no_serve:
            click.echo("`perfci up` serves these results.", err=True)
            return
        click.echo(f"The dashboard stays at {service.url}/ until Ctrl-C.", err=True)
        while service.wait(1):
            pass
