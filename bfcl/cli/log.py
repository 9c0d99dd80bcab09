"""`bfcl log`."""

import click

import bfcl
from bfcl.cli import _options
from bfcl.cli._terminal import out_json, out_table, say


@click.command("log")
@click.argument("directory", required=False, type=click.Path())
@_options.store
@_options.as_json
def command(directory: str | None, store: str | None, as_json: bool) -> None:
    """List runs, newest first. A star marks one that its directory shows now."""
    runs = bfcl.log(directory, store=store)
    if as_json:
        out_json({"runs": runs})
    elif runs:
        out_table(
            [
                (
                    "*" * run.is_current,
                    run.run_id,
                    run.kind,
                    run.rows or "",
                    "rows" * bool(run.rows),
                    run.directory,
                )
                for run in runs
            ]
        )
    else:
        say("No runs yet.")
