"""`bfcl lint`."""

import sys
from itertools import groupby
from typing import TYPE_CHECKING, Any

import click

import bfcl
from bfcl.cli import _completion, _options
from bfcl.cli._terminal import out, out_json, out_table, progress_bars, say
from rules.documents.typed import parse_assignment
from store.errors import FAILURE

if TYPE_CHECKING:
    from bfcl.api.lint import LintResult

_PLENTY = 10**12


@click.command("lint")
@click.argument("words", nargs=-1, metavar="[KEY=VALUE]...", shell_complete=_completion.assignments)
@_options.config
@click.option(
    "--ignore",
    multiple=True,
    metavar="CODE[:NAME]",
    help="Accept findings of this code: all, or those of one template, tool, collection or category.",
)
@_options.jobs
@_options.store
@_options.as_json
def command(words: tuple[str, ...], config: str, as_json: bool, **options: Any) -> None:
    """Find what makes a valid benchmark a bad one.

    KEY=VALUE sets a config key for this run.

    Exits with 1 if there is a finding, and with 2 if the pack is not Gold.
    """
    with progress_bars() as progress:
        result = bfcl.lint(config, overrides=dict(map(parse_assignment, words)), progress=progress, **options)
    if as_json:
        out_json(result)
    else:
        _show(result)
    if count := len(result.findings):
        say(f"{count:,} to look at.", label="Findings:", color="yellow")
        sys.exit(FAILURE)
    say("no findings.", label="Clean:", color="green")


def _show(result: "LintResult") -> None:
    for (_, mend), findings in groupby(result.findings, lambda each: (each.where, each.mend)):
        for finding in findings:
            others = f" ({finding.tasks:,} tasks like it)" if finding.tasks > 1 else ""
            out(f"{finding.where}: {finding.cause}{others} [{finding.code}]")
        out(f"  {mend}\n")
    rows = [
        (each.category, each.budget, each.capacity if each.capacity <= _PLENTY else f"over {_PLENTY:,}")
        for each in result.categories
    ]
    out_table([("category", "budget", "capacity"), *rows])
    if result.unused_policies:
        out(f"Turn policies never used: {', '.join(result.unused_policies)}.")
