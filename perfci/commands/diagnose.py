"""`perfci diagnose`: compare two profiles."""

from pathlib import Path

import click

from perfci.commands.output import json_option, print_json
from perfci.errors import BadInput

_FILE = click.Path(path_type=Path, readable=False)


@click.command()
@click.argument("base", type=_FILE)
@click.argument("head", type=_FILE)
@json_option
@click.option("--report", type=_FILE, metavar="FILE.html", help="Also write a one-file report.")
def command(base: Path, head: Path, as_json: bool, report: Path | None) -> None:
    """Say why HEAD is slower than BASE, from two profiles.

    Both are py-spy profiles (raw or speedscope), or both are torch.profiler traces, gzipped or not.
    A folder stands for the traces in it, one for each rank.
    """
    from perfci.diagnose.diagnosis import diagnose
    from perfci.diagnose.evidence import evidence_in_files
    from perfci.diagnose.html import render_page
    from perfci.diagnose.text import diagnosis_lines

    if report and report.resolve() in (base.resolve(), head.resolve()):
        raise BadInput(f"{report}: the report would replace a profile. Choose another name.")
    diagnosis = diagnose(*evidence_in_files(base, head), strict=True)
    if as_json:
        print_json(diagnosis.model_dump(mode="json"))
    has_stacks = diagnosis.flame or diagnosis.differences
    for path, side in ((base, diagnosis.base), (head, diagnosis.head)):
        if side.samples is None and side.gpu_idle_pct is None and not has_stacks:
            raise BadInput(
                f"{path}: the trace has no GPU events, so there is nothing to compare. Record both "
                "traces with ProfilerActivity.CUDA, or both with with_stack=True."
            )
    if not as_json:
        click.echo("\n".join(diagnosis_lines(diagnosis)))
    if report:
        try:
            page = render_page(diagnosis, str(base), str(head))
            report.write_text(page, encoding="utf-8", errors="replace")
        except OSError as error:
            raise BadInput(f"{report}: cannot be written: {error.strerror}.") from error
