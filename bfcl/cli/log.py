"""`bfcl log`."""

import click

import bfcl
from bfcl.api.runs import LoggedRun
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
        out_table([_row(run) for run in runs])
    else:
        say("No runs yet.")


def _row(run: LoggedRun) -> tuple[object, ...]:
    size = (run.rows, "rows") if run.rows else ("", "")
    return "*" if run.is_current else "", run.run_id, run.kind, *size, run.directory
