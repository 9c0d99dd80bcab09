"""`bfcl serve`."""

import signal
from typing import Any

import click

import bfcl
from bfcl.cli import _options
from bfcl.cli._terminal import out, out_json, say


@click.command("serve")
@click.argument("pack", type=click.Path(exists=True))
@click.option("--host", default="127.0.0.1", show_default=True, help="Any but loopback needs --token-env.")
@click.option(
    "--port", default=8750, show_default=True, type=click.IntRange(0, 65535), help="0 takes a free one."
)
@click.option(
    "--token-env", metavar="VARIABLE", help="Serve only clients that send the token in this variable."
)
@click.option("--certificate", type=click.Path(exists=True), help="Serve HTTPS with this PEM certificate.")
@click.option("--key", type=click.Path(exists=True), help="The certificate's private key.")
@_options.store
@_options.as_json
def command(pack: str, as_json: bool, **options: Any) -> None:
    """Serve a Python pack over Oracle HTTP v1. It prints the endpoint_config.yaml that pins it."""
    with bfcl.serve(pack, **options) as served:
        if as_json:
            out_json(served)
        else:
            out(served.endpoint_config.rstrip())
        say(f"{served.url}. Ctrl-C stops.", label="Serving", color="green")
        while True:
            signal.pause()
