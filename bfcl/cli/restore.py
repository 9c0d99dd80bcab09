"""`bfcl restore`."""

import click

import bfcl
from bfcl.cli import _options
from bfcl.cli._terminal import out_json, say


@click.command("restore")
@click.argument("run")
@click.option("--to", "directory", type=click.Path(), help="Where to put it. Default: where it was made.")
@_options.store
@_options.as_json
def command(run: str, directory: str | None, store: str | None, as_json: bool) -> None:
    """Bring a published run back. RUN is its id, or the start of its id or of the id's last part."""
    restored = bfcl.restore(run, directory, store=store)
    say(f"{restored.run_id} in {restored.directory}", label="Restored", color="green")
    if as_json:
        out_json(restored)
