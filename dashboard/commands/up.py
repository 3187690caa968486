import click


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--gpus", metavar="0-4", help="The local worker's GPUs, or none.  [default: all]")
@click.option("--no-worker", is_flag=True, help="Leave all runs to workers that join.")
@click.option("--only", type=click.Choice(["web", "scheduler"]), help="Run this part alone.")
def command(port: int, host: str, gpus: str | None, no_worker: bool, only: str | None) -> None:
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
