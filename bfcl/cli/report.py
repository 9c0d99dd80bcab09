"""`bfcl report`."""

import click

import bfcl
from bfcl.cli import _options
from bfcl.cli._terminal import out_json, say, size_text


@click.command("report")
@click.argument("subject", metavar="DIRECTORY")
@click.option("-o", "--out", type=click.Path(), help="The file to write. Default: report.html in DIRECTORY.")
@click.option(
    "--sample",
    type=click.IntRange(min=1),
    default=1000,
    show_default=True,
    help="The most tasks or episodes to include.",
)
@_options.store
@_options.as_json
def command(subject: str, out: str | None, sample: int, store: str | None, as_json: bool) -> None:
    """Write one self-contained HTML page.

    DIRECTORY is a publication, a translation or an evaluation. A run id can stand for it.
    """
    written = bfcl.report(subject, out, sample=sample, store=store)
    shown = f"{written.shown:,} of {written.total:,} conversations"
    say(f"{written.path} ({size_text(written.bytes)}, {shown})", label="Wrote", color="green")
    if as_json:
        out_json(written)
