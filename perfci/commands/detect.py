"""`perfci detect`: change points of series in a file."""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING

import click

from perfci.commands.output import json_option, print_json

if TYPE_CHECKING:
    from perfci.stats.history.change_points import ChangePoint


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
        rows = [{"id": name, "changes": list(map(_fields, changes))} for name, changes in found]
        print_json({"series": rows})
        return
    for name, changes in found:
        label = name if str(name).isprintable() else json.dumps(name)
        for line in [_sentence(change) for change in changes] or ["no change found"]:
            click.echo(f"{label}: {line}")


def _change_pct(change: "ChangePoint") -> float | None:
    if not change.before:
        return None
    change_pct = (change.after - change.before) / abs(change.before) * 100
    return change_pct if math.isfinite(change_pct) else None


def _fields(change: "ChangePoint") -> dict[str, float | None]:
    levels = {"before": change.before, "after": change.after}
    return {"index": change.index, **levels, "change_pct": _change_pct(change)}


def _sentence(change: "ChangePoint") -> str:
    change_pct = _change_pct(change)
    size = "" if change_pct is None else f" ({change_pct:+.1f}%)"
    return f"at index {change.index}, from {change.before:g} to {change.after:g}{size}"
