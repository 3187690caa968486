"""`perfci detect`: change points of series in a file."""

import json
from dataclasses import asdict
from pathlib import Path

import click

from perfci.commands.output import json_option, print_json


@click.command("detect")
@click.argument("file", type=click.Path(path_type=Path))
@json_option
def command(file: Path, as_json: bool) -> None:
    """Find where series moved to a new level.

    FILE holds one series a line: {"id": "tpot", "values": [20.1, 20.3, null, 22.4]}. An index
    counts from 0 and names the first point after the change. Nulls and infinities are skipped.
    A change is no verdict, so the exit status is 0 whatever is found.
    """
    from perfci.formats.series import read_series
    from perfci.stats.history.change_points import find_change_points

    found = [(series.id, find_change_points(series.values)) for series in read_series(file)]
    if as_json:
        rows = [
            {"id": name, "changes": [asdict(c) | {"change_pct": c.change_pct} for c in changes]}
            for name, changes in found
        ]
        print_json({"series": rows})
        return
    for name, changes in found:
        label = name if str(name).isprintable() else json.dumps(name)
        for each in changes:
            size = "" if each.change_pct is None else f" ({each.change_pct:+.1f}%)"
            levels = f"from {each.before:g} to {each.after:g}{size}"
            click.echo(f"{label}: at index {each.index}, {levels}")
        if not changes:
            click.echo(f"{label}: no change found")
