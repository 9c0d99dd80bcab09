"""`bfcl init`."""

import shlex

import click

import bfcl
from bfcl.api.init import examples
from bfcl.cli._terminal import say


@click.command("init")
@click.argument("directory", type=click.Path())
@click.option(
    "--example",
    metavar="NAME",
    shell_complete=lambda _, __, typed: [each for each in examples() if each.startswith(typed)],
    help="`starter`, the default, or `parcels`, a full-size pack.",
)
@click.option(
    "--from-tools",
    type=click.Path(),
    help="Scaffold a pack around this JSON list of OpenAI, Anthropic or MCP tools.",
)
def command(directory: str, example: str | None, from_tools: str | None) -> None:
    """Write a pack and a config to edit.

    DIRECTORY may exist. No file of yours is overwritten.
    """
    config = shlex.quote(str(bfcl.init(directory, example=example, from_tools=from_tools)))
    following = "To see what is left to fill in: bfcl build --preview" if from_tools else "Next: bfcl build"
    say(f"{config} and its pack. {following} -c {config}", label="Wrote", color="green")
