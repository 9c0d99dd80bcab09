"""Options that several commands share."""

import shlex

import click

from bfcl.api.workspace import DEFAULT_CONFIG
from rules.documents.typed import parse_assignment
from store.errors import Error

config = click.option(
    "-c", "--config", default=DEFAULT_CONFIG, show_default=True, type=click.Path(), help="The config."
)
store = click.option(
    "--store", type=click.Path(), help="The store. Default: BFCL_STORE, or the user's cache directory."
)
remote = click.option(
    "--remote",
    metavar="URL",
    help="A shared cache: a bucket, a folder or a web server. Default: BFCL_REMOTE.",
)
jobs = click.option("-j", "--jobs", type=click.IntRange(min=1), help="Actions at once. Default: one a core.")


def _remember(ctx: click.Context, _: click.Parameter, is_on: bool) -> bool:
    ctx.meta["as_json"] = is_on  # An error is then an object too.
    return is_on


as_json = click.option(
    "--json",
    "as_json",
    is_flag=True,
    callback=_remember,
    help="Put the result on standard output, as one object.",
)


def target_and_overrides(words: tuple[str, ...]) -> tuple[str | None, dict[str, object]]:
    """Split `[TARGET] [KEY=VALUE ...]`."""
    targets = [word for word in words if "=" not in word]
    for word in targets:
        if word.endswith((".yaml", ".yml")):
            raise Error.at(word, "is no target", f"Name a config with -c {shlex.quote(word)}.")
    if len(targets) > 1:
        raise Error.at(targets[1], "is a second target", "Name one target, and write settings as KEY=VALUE.")
    return next(iter(targets), None), dict(parse_assignment(word) for word in words if "=" in word)
