import signal
from pathlib import Path

import click


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def command(file: Path) -> None:
    """Fill an empty database and PERFCI_HOME from a backup."""
    from dashboard.bootstrap import explaining_database_errors, read_settings, start_django

    # Stopped by systemd or `timeout`, it tidies up as it does after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    read_settings()
    from dashboard.storage.restore import restore

    with explaining_database_errors():
        manifest = restore(file)
    start_django()
    click.echo(f"Restored the backup of {manifest.made_at:%Y-%m-%d %H:%M} UTC.", err=True)
