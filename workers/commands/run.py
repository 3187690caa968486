from pathlib import Path

import click

from workers.commands.options import commit_option, measuring_options


@click.command("run")
@commit_option
@measuring_options
def command(
    suite: Path,
    names: tuple[str, ...],
    commit: str | None,
    gpus: str | None,
    ray: str | None,
    as_json: bool,
) -> None:
    """Launch each scenario once, and print its figures."""
    from workers.commands.presenting import present_figures
    from workers.standalone.runner import Standalone

    host = Standalone(suite, names, gpus, ray)
    head = host.commit(commit)
    once = [scenario.model_copy(update={"rounds": 1}) for scenario in host.scenarios]
    present_figures(host.run_all([host.plan("track", each, head) for each in once]), as_json)
