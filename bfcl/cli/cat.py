"""`bfcl cat`."""

import sys

import click

import bfcl
from bfcl.cli import _options
from bfcl.cli._terminal import out, out_json
from rules.canonical import sha256
from store.errors import Error


@click.command("cat")
@click.argument("name", metavar="HASH")
@_options.store
@_options.as_json
def command(name: str, store: str | None, as_json: bool) -> None:
    """Write out a stored object, or the record of an action. The start of either hash will do."""
    stored = bfcl.cat(name, store=store)
    if not (as_json or sys.stdout.isatty()):
        click.echo(stored.data, nl=False)
        return
    try:
        text = stored.data.decode()
    except UnicodeDecodeError:
        text = None
    if as_json:
        content = {"base64": stored.data} if text is None else {"text": text}
        out_json({"name": stored.name, "sha256": sha256(stored.data), "size": len(stored.data), **content})
    elif text is None:
        raise Error.at(name, "is not text", f"Send it to a file: bfcl cat {name} > FILE")
    else:
        out(text.removesuffix("\n"))
