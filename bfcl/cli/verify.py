"""`bfcl verify`."""

import click

import bfcl
from bfcl.cli import _options
from bfcl.cli._terminal import out_json, progress_bars, say, say_note


@click.command("verify")
@click.argument("directory", type=click.Path())
@click.option("--rebuild", is_flag=True, help="Also make it again from its recorded inputs, with no cache.")
@_options.jobs
@_options.store
@_options.as_json
def command(directory: str, rebuild: bool, jobs: int | None, store: str | None, as_json: bool) -> None:
    """Check that a directory is what its manifest says. Only --rebuild needs a store."""
    with progress_bars() as progress:
        verified = bfcl.verify(directory, rebuild=rebuild, jobs=jobs, store=store, progress=progress)
    say(f"{verified.kind} {verified.id}, {verified.rows:,} rows", label="Verified", color="green")
    if rebuilt := verified.rebuilt:
        work = f"{rebuilt.actions:,} actions run, {rebuilt.oracle_episodes:,} episodes"
        say(f"{rebuilt.files:,} files with the same hashes ({work})", label="Rebuilt", color="green")
        if not rebuilt.is_same_program:
            say_note("Another version of bfcl made it, so checkpoints were not compared.")
    if as_json:
        out_json(verified)
