"""`bfcl verify`."""

import click

import bfcl
from bfcl.cli import _options
from bfcl.cli._terminal import out_json, say


@click.command("verify")
@click.argument("directory", type=click.Path())
@_options.as_json
def command(directory: str, as_json: bool) -> None:
    """Check that a directory is what its manifest says. Needs no store."""
    verified = bfcl.verify(directory)
    say(f"{verified.kind} {verified.id}, {verified.rows:,} rows", label="Verified", color="green")
    if as_json:
        out_json(verified)
