import signal
from pathlib import Path

import click


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def command(file: Path) -> None:
    """Write the service's data to one archive, even while it runs."""
    from dashboard.bootstrap import explaining_database_errors, read_settings

    # Stopped by systemd or `timeout`, it tidies up as it does after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    read_settings()
    from dashboard.storage.backup import back_up

    with explaining_database_errors():
        back_up(file)
    size = f"{file.stat().st_size:,} bytes"
    click.echo(f"Wrote {file} ({size}). It holds secrets, so keep it private.", err=True)
