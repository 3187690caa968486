from pathlib import Path

import click

from perfci.commands.output import json_option
from perfci.errors import BadInput
from workers.commands.options import output_file, placement_options, summary_option


@click.command("check-upgrade")
@click.argument("old")
@click.argument("new", required=False)
@click.option("--model", help="A hub name or a folder.  [default: a small one, with parsers on]")
@click.option("--args", metavar="FLAGS", help="The engine's flags, for both sides.")
@click.option("--old-args", metavar="FLAGS", default="", help="More flags for OLD alone.")
@click.option("--new-args", metavar="FLAGS", default="", help="More flags for NEW alone.")
@click.option("--workload", "workloads", multiple=True, help="Only this workload; repeatable.")
@placement_options
@json_option
@output_file("--report", "FILE.html", "Where to write the report.", default="perfci-upgrade.html")
@summary_option
def command(
    old: str,
    new: str | None,
    model: str | None,
    args: str | None,
    old_args: str,
    new_args: str,
    workloads: tuple[str, ...],
    gpus: str | None,
    ray: str | None,
    as_json: bool,
    report: Path,
    summary: Path | None,
) -> None:
    """Is this upgrade safe? Compare two engines over the standard workloads, with no repository.

    OLD and NEW are each a release (vllm==0.24.0), an image (vllm/vllm-openai:v0.24.0) or the folder
    of an environment. Leave NEW out to compare flags. With no GPU, or with --gpus none, the engines
    run over the simulated device.
    """
    import hashlib

    from perfci.system import valgrind
    from perfci.system.home import home_dir
    from workers.commands.presenting import present
    from workers.placement.choice import placement_for
    from workers.standalone.runner import Standalone
    from workers.standalone.upgrade import Version, upgrade_suite

    if new is None and old_args == new_args:
        raise BadInput("there is nothing to compare. Give NEW, or --new-args.")
    is_simulated = not placement_for(gpus, ray).gpus
    can_count = valgrind.can_count()
    if is_simulated and not can_count:
        click.echo(f"perfci: timing sees 20%, where a count sees 2%. {valgrind.REMEDY}", err=True)
    text = upgrade_suite(
        Version(old, old_args),
        Version(new or old, new_args),
        model=model,
        args=args,
        workloads=workloads,
        is_simulated=is_simulated,
        can_count=can_count,
    )
    folder = home_dir("upgrades") / hashlib.sha256(text.encode()).hexdigest()[:12]
    folder.mkdir(mode=0o700, exist_ok=True)
    (folder / "perfci.toml").write_text(text, encoding="utf-8")
    host = Standalone(folder / "perfci.toml", (), gpus, ray)
    click.echo(f"perfci: the suite is {host.path}", err=True)
    plans = [host.plan("compare", scenario, "") for scenario in host.scenarios]
    present(host.compare(plans, always_profile=False), as_json, report, summary)
