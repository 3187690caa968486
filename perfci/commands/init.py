from pathlib import Path

import click

from perfci.commands.output import json_option, print_json


@click.command("init")
@click.argument("folder", default=".", type=click.Path(path_type=Path))
@json_option
def command(folder: Path, as_json: bool) -> None:
    """Write a perfci.toml for the clone in FOLDER."""
    import shlex

    from perfci.suite.starters import write_starter
    from perfci.system import valgrind

    starter = write_starter(folder)
    if as_json:
        print_json({"path": str(starter.path), "project": starter.project, "kind": starter.kind})
        return
    if starter.kind != "command" and not valgrind.can_count():
        click.echo(f"perfci: the suite counts instructions. {valgrind.REMEDY}", err=True)
    shown = shlex.quote(str(starter.path))
    first = "Check the lines marked EDIT, then" if starter.has_guesses else "Next"
    click.echo(
        f"Wrote {starter.path} ({starter.kind}). {first}:\n"
        f"  perfci run {shown}          # launch it once, and see its figures\n"
        f"  perfci project add {shown}  # watch every commit"
    )
