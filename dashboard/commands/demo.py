import click

from perfci.commands.output import json_option, print_json


@click.command()
@click.option("--no-serve", is_flag=True, help="Exit when the runs end, and open no browser.")
@click.option("--port", type=click.IntRange(1, 65535), help="[default: 8000, or a free one]")
@json_option
def command(no_serve: bool, port: int | None, as_json: bool) -> None:
    """Find a regression in a small repository, with no GPU.

    The repository's server does real output processing beside a simulated device step.
    """
    import os

    from dashboard.demo.show import demo_port, fill_dashboard
    from dashboard.server.up import running_service

    os.environ.setdefault("PERFCI_LOG_LEVEL", "warning")
    # The demo's code is perfci's own, so a host that cannot confine it may still run it.
    os.environ.setdefault("PERFCI_SANDBOX", "auto")
    os.environ.setdefault("PERFCI_PORTS", "auto")
    with running_service("127.0.0.1", port or demo_port(), ["--gpus", "none"]) as service:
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
