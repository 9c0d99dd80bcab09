"""`bfcl schema`."""

import click

import bfcl
from bfcl.api.schema import EDITOR_SETTINGS, KINDS, SCHEMAS
from bfcl.cli._terminal import out, say
from rules.canonical import json_file


@click.command("schema", epilog=f"KIND is one of: {', '.join(KINDS)}.")
@click.argument("kind", type=click.Choice(list(KINDS)), required=False, metavar="[KIND]")
@click.option(
    "--write",
    "directory",
    type=click.Path(file_okay=False),
    help=f"Write them all to {SCHEMAS}/ in this folder, and {EDITOR_SETTINGS} if there is none.",
)
def command(kind: str | None, directory: str | None) -> None:
    """Print the JSON Schema of a kind of file, for editors."""
    if kind and not directory:
        out(json_file(bfcl.schema(kind)).decode().rstrip())
    elif directory and not kind:
        say(str(bfcl.write_schemas(directory)), label="Wrote", color="green")
    else:
        raise click.UsageError("Name a kind of file, or a folder with --write.")
