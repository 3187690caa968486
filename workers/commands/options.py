"""The arguments that the measuring commands share."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from perfci.commands.output import json_option

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def stacked(*decorators: Decorator) -> Decorator:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def _in_an_existing_folder(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    # Check this now, and not after an hour of measuring.
    if path and not path.absolute().parent.is_dir():
        raise click.BadParameter(f"the folder {path.parent} does not exist; create it first")
    return path


def output_file(flag: str, metavar: str, about: str, default: str | None = None) -> Decorator:
    kind = click.Path(dir_okay=False, writable=True, path_type=Path)
    return click.option(
        flag,
        type=kind,
        metavar=metavar,
        default=default,
        show_default=True,
        callback=_in_an_existing_folder,
        help=about,
    )


def _passing_host(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command one `Standalone` in place of the suite, its scenarios and the placement."""

    @wraps(command)
    def on_host(
        suite: Path, names: tuple[str, ...], gpus: str | None, ray: str | None, **options: Any
    ) -> None:
        from workers.standalone.runner import Standalone

        command(Standalone(suite, names, gpus, ray), **options)

    return on_host


suite_options = stacked(
    click.argument("suite", type=click.Path(path_type=Path)),
    click.option("--scenario", "names", multiple=True, help="Only this scenario; repeatable."),
)
placement_options = stacked(
    click.option("--gpus", metavar="0-4", help="The GPUs to use, or none.  [default: all]"),
    click.option("--ray", metavar="HOST:PORT", help="Use the GPUs of this Ray cluster instead."),
)
measuring_options = stacked(suite_options, placement_options, json_option, _passing_host)
summary_option = output_file(
    "--summary", "FILE.md", "Append a Markdown report, as for a CI job's summary."
)
comparison_options = stacked(
    measuring_options,
    click.option("--profile", is_flag=True, help="Look for a cause even without a regression."),
    output_file("--report", "FILE.html", "Write a one-file HTML report."),
    summary_option,
)
commit_option = click.option(
    "--commit", metavar="REV", help="A revision, or WORKTREE. Default: the branch's tip."
)
