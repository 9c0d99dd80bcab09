"""`bfcl translate`."""

from typing import Any

import click

import bfcl
from bfcl.cli import _options
from bfcl.cli._terminal import out_json, progress_bars, say, say_moved, say_note, say_warning
from rules.documents.typed import parse_assignment


@click.command("translate")
@click.argument("words", nargs=-1, metavar="[KEY=VALUE]...")
@click.option(
    "-c", "--config", default="translate.yaml", show_default=True, type=click.Path(), help="The config."
)
@click.option("--dry-run", is_flag=True, help="Say how many requests are due; send and write nothing.")
@_options.store
@_options.remote
@click.option("--push", is_flag=True, help="Upload the replies and the translation to the remote.")
@_options.as_json
def command(words: tuple[str, ...], config: str, as_json: bool, **options: Any) -> None:
    """Write a published benchmark in another language. KEY is a dotted key of the translation config."""
    overrides = dict(map(parse_assignment, words))
    with progress_bars() as progress:
        result = bfcl.translate(config, overrides=overrides, progress=progress, **options)
    for warning in result.warnings:
        say_warning(warning)
    size = f"{result.rows:,} rows, {result.units:,} fields, {result.distinct_texts:,} distinct texts"
    requests = f"{result.model_requests:,} model requests"
    if result.status == "dry_run":
        say(f"{requests}, and more for any poor reply ({size})", label="Would send", color="green")
    else:
        label = "Translated" if result.status == "translated" else "Up to date:"
        say(f"{result.output_dir} ({size}; {requests})", label=label, color="green")
    for count, what in (
        (result.low_quality_texts, "are under a quality threshold"),
        (result.untranslated_texts, "came back untranslated"),
    ):
        if count:
            say_note(f"{count:,} texts {what}: see stage_cache/quality_metrics.parquet.")
    if result.pushed:
        say_moved("Pushed", result.pushed)
    if as_json:
        out_json(result)
