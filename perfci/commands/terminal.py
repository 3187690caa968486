"""Print lines and tables, without letting untrusted text control the terminal."""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import click
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

if TYPE_CHECKING:
    from perfci.report.summary import Summary

PIPED_WIDTH = 160

# A server's output could otherwise move the cursor or recolour the terminal.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def print_lines(lines: Iterable[str], *, to_stderr: bool = False) -> None:
    for line in lines:
        click.echo(_CONTROL.sub("", line), err=to_stderr)


def print_summary(name: str, summary: "Summary", *, to_stderr: bool = False) -> None:
    click.secho(_CONTROL.sub("", f"\n{name}: {summary.headline}"), bold=True, err=to_stderr)
    if summary.table:
        print_table(summary.table, to_stderr=to_stderr)
    print_lines(summary.notes, to_stderr=to_stderr)


def quoted_lines(log: str) -> list[str]:
    return [f"  | {line}" for line in log.splitlines()]


def print_table(rows: Sequence[Sequence[str]], *, to_stderr: bool = False) -> None:
    """The first row is the header."""
    header, *body = ([Text(_CONTROL.sub("", cell)) for cell in row] for row in rows)
    table = Table(*map(Column, header), box=box.SIMPLE_HEAD)
    for row in body:
        table.add_row(*row)
    is_terminal = Console(stderr=to_stderr).is_terminal
    Console(stderr=to_stderr, width=None if is_terminal else PIPED_WIDTH).print(table)
