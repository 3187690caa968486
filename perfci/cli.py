"""The `perfci` command. Subcommands come from entry points and import their work when run."""

import signal
from importlib.metadata import distribution
from typing import Any

import click

from perfci.errors import EXIT_NO_VERDICT, PerfciError

EXIT_INTERRUPTED = 128 + signal.SIGINT
_COMMANDS = distribution("perfci").entry_points.select(group="perfci.commands")


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_COMMANDS.names)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS.names:
            return None
        command: click.Command = _COMMANDS[cmd_name].load()
        return command

    def invoke(self, ctx: click.Context) -> Any:
        # Python and click end with status 1 on these, which would read as "a regression".
        try:
            return super().invoke(ctx)
        except PerfciError as error:
            click.echo(f"perfci: {error}", err=True)
            ctx.exit(error.exit_status)
        except KeyboardInterrupt:
            click.echo("perfci: interrupted", err=True)
            ctx.exit(EXIT_INTERRUPTED)
        except OSError as error:
            click.echo(f"perfci: {error}", err=True)
            ctx.exit(EXIT_NO_VERDICT)
        except (click.ClickException, click.exceptions.Exit, click.Abort):
            raise
        except Exception:
            import traceback

            traceback.print_exc()
            click.echo("perfci: this is a bug in perfci; please report it", err=True)
            ctx.exit(EXIT_NO_VERDICT)


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="perfci")
def main() -> None:
    """Regression CI for LLM serving: did it get slower, at which commit, and why.

    Exit status: 0 fine, 1 a regression, 2 bad input, 3 no verdict.
    """
