"""`bfcl cache`."""

import re
import sys
from datetime import timedelta
from typing import Any

import click

import bfcl
from bfcl.cli import _options
from bfcl.cli._terminal import out, out_json, out_table, progress_bars, say, say_moved, size_text
from store.errors import FAILURE

_BYTES = {
    "": 1,
    "k": 10**3,
    "m": 10**6,
    "g": 10**9,
    "t": 10**12,
    "ki": 2**10,
    "mi": 2**20,
    "gi": 2**30,
    "ti": 2**40,
}
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def _quantity(text: str, units: dict[str, int], example: str) -> float:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([a-z]*)", text.strip().lower())
    if not match or match[2] not in units:
        raise click.BadParameter(f"write a number and a unit, as in {example}.")
    return float(match[1]) * units[match[2]]


def _size(text: str) -> int:
    return int(_quantity(text.lower().removesuffix("b"), _BYTES, "500MB"))


def _age(text: str) -> timedelta:
    return timedelta(seconds=min(_quantity(text, _SECONDS, "30d or 12h"), 1e12))


@click.group("cache")
def command() -> None:
    """Look after the store."""


@command.command()
@_options.store
@_options.as_json
def stats(store: str | None, as_json: bool) -> None:
    """Say where the store is and what it holds."""
    found = bfcl.cache_stats(store=store)
    if as_json:
        return out_json(found)
    out(f"{found.store}: {size_text(found.bytes)}")
    return out_table(
        [(f"  {name}", part.files, "files", size_text(part.bytes)) for name, part in found.parts.items()]
    )


@command.command()
@_options.store
@_options.as_json
def fsck(store: str | None, as_json: bool) -> None:
    """Check every object, record and model reply, and remove the damaged ones. Exits with 1 if any was."""
    found = bfcl.cache_fsck(store=store)
    say(f"Checked {found.objects:,} objects and {found.actions:,} actions.")
    for digest in found.damaged_objects:
        say(f"Removed the damaged object {digest}.")
    if found.removed_actions:
        say(f"Removed {len(found.removed_actions):,} actions that were damaged or had lost an output.")
    for run_id in found.incomplete_runs:
        say(f"The run {run_id} has lost files. Building from the same inputs makes them again.")
    if found.unreadable_runs:
        say(f"Removed {found.unreadable_runs:,} runs that could not be read. A build records its run again.")
    if found.damaged_replies:
        say(f"Removed {found.damaged_replies:,} damaged model replies. They may have to be asked for again.")
    if as_json:
        out_json(found)
    sys.exit(0 if found.is_sound else FAILURE)


@command.command()
@click.option("--max-size", type=_size, metavar="SIZE", help="Shrink the store to this, such as 5GB.")
@click.option("--max-age", type=_age, metavar="AGE", help="Remove what has been unused so long, such as 30d.")
@click.option("--forget", multiple=True, metavar="RUN", help="Stop keeping this run. May be repeated.")
@click.option("--replies", is_flag=True, help="Remove model replies and embeddings too, which cost money.")
@_options.store
@_options.as_json
def gc(max_size: int | None, as_json: bool, **options: Any) -> None:
    """Remove what no published run needs. Model replies are kept. Safe beside a running build."""
    done = bfcl.cache_gc(max_size=max_size, **options)
    freed, remaining = size_text(done.removed.bytes), size_text(done.remaining_bytes)
    say(f"Removed {done.removed.files:,} files, {freed}. {remaining} remain.")
    if max_size is not None and done.remaining_bytes > max_size:
        say("The rest is in use, paid for, or part of a run: see `bfcl log`, --forget and --replies.")
    if as_json:
        out_json(done)


@command.command()
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@_options.config
@click.option("--overwrite", is_flag=True, help="Upload objects that the remote has, too, to mend damage.")
@_options.remote
@_options.store
@_options.as_json
def push(runs: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Upload runs, with their packs and held-out rows. Default: the run that the config's directory shows."""
    with progress_bars() as progress:
        shared = bfcl.cache_push(*runs, progress=progress, **options)
    say_moved("Pushed", shared)
    if as_json:
        out_json(shared)


@command.command()
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@_options.config
@_options.remote
@_options.store
@_options.as_json
def pull(runs: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Fetch whole runs by id, to restore or audit them. Default: the one the config's directory shows."""
    with progress_bars() as progress:
        shared = bfcl.cache_pull(*runs, progress=progress, **options)
    say_moved("Pulled", shared)
    if as_json:
        out_json(shared)
