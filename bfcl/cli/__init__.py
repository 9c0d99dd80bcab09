"""The command line. Each module here with a `command` is one, and is imported only when it is used."""

import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import click

import bfcl
from bfcl.cli._terminal import fail, out_json
from store.errors import Error

INTERRUPTED = 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(path.stem for path in Path(__file__).parent.glob("[a-z]*.py"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        names = self.list_commands(ctx)
        if args[0] not in names and not (ctx.resilient_parsing or args[0].startswith("-")):
            from rules.documents.text import suggestion

            ctx.fail(f"No such command `{args[0]}`. {suggestion(args[0], names)}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Error as error:
            if ctx.meta.get("as_json"):
                out_json({"status": "failed", "problems": error.problems})
            fail(error)
        except KeyboardInterrupt:
            click.echo("\nInterrupted. Finished work is kept.", err=True)
            sys.exit(INTERRUPTED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(bfcl.__version__, prog_name="bfcl")
def main() -> None:
    """Build, translate and score verified function-calling benchmarks over your own tools."""
