"""`bfcl graph`."""

from pathlib import Path

import click

import bfcl
from bfcl.api.workspace import DEFAULT_CONFIG
from bfcl.cli import _options
from bfcl.cli._terminal import out, out_json
from rules.documents.typed import parse_assignment


@click.command("graph")
@click.argument("words", nargs=-1, metavar="[KEY=VALUE]...")
@click.option(
    "-c", "--config", type=click.Path(), help="The config. Default: bfcl.yaml, or else every target."
)
@click.option("--dot", is_flag=True, help="Print Graphviz DOT.")
@_options.as_json
def command(words: tuple[str, ...], config: str | None, dot: bool, as_json: bool) -> None:
    """Print the targets of a build, and what each reads."""
    config = config or (DEFAULT_CONFIG if words or Path(DEFAULT_CONFIG).exists() else None)
    graph = bfcl.graph(config, overrides=dict(map(parse_assignment, words)))
    if as_json:
        out_json(graph)
    else:
        out(graph.dot() if dot else str(graph))
