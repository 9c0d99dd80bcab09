"""`bfcl init`."""

import shlex

import click

import bfcl
from bfcl.cli._terminal import say


@click.command("init")
@click.argument("directory", type=click.Path())
@click.option("--example", default="starter", show_default=True, help="Or `parcels`, a full-size pack.")
def command(directory: str, example: str) -> None:
    """Write a working pack and config to edit."""
    config = bfcl.init(directory, example=example)
    say(f"{directory}. Next: bfcl build -c {shlex.quote(str(config))}", label="Wrote", color="green")
