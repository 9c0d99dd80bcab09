"""`bfcl eval`."""

import os
import sys
from pathlib import Path
from typing import Any

import click

import bfcl
from bfcl.cli import _options
from bfcl.cli._scores import conclude, show_scores
from bfcl.cli._terminal import out_json, progress_bars
from store.errors import Error


@click.command("eval")
@click.argument("words", nargs=-1, metavar="[DIR] [KEY=VALUE]...")
@click.option("-c", "--config", type=click.Path(), help="An evaluation config, or its envelope.")
@click.option("--model", metavar="NAME", multiple=True, help="As the server names it. Repeat to compare.")
@click.option("--base-url", metavar="URL", help="Of an OpenAI-compatible server, usually ending in /v1.")
@click.option("--out", type=click.Path(), help="The directory for the results.")
@click.option("--api-key-env", metavar="NAME", help="The environment variable that holds the key.")
@click.option("--revision", metavar="COMMIT", help="Pins the weights, so that replies can be reused.")
@click.option("--weights-digest", metavar="sha256:HEX", help="Pins the weights too.")
@click.option("--temperature", type=float, help="Default: 0.")
@click.option("--max-tokens", type=int, help="In one reply. Default: the server's.")
@click.option("--seed", type=int, help="For the server's sampler.")
@click.option(
    "--mode", type=click.Choice(["executable", "trace", "held_out_eval"]), help="Default: executable."
)
@click.option("--protocol", type=click.Choice(["fair", "strict"]), help="Default: fair.")
@click.option("--concurrency", type=int, help="Tasks in flight. Default: 8.")
@click.option("--trials", metavar="K", type=int, help="Run each task K times, and report pass^k.")
@click.option("--limit", metavar="N", type=int, help="Score only N tasks, spread over the templates.")
@click.option(
    "--where", metavar="COLUMN=A,B", multiple=True, help="Score only these, such as category=claims."
)
@click.option("--pack", type=click.Path(), help="The benchmark's pack, if this store lacks it.")
@click.option("--translation", type=click.Path(), help="Score this translation of the benchmark.")
@click.option("--rescore", is_flag=True, help="Replace a finished evaluation, using its recorded replies.")
@click.option("--fresh", is_flag=True, help="Ask pinned weights again, and replace the store's replies.")
@click.option("--dry-run", is_flag=True, help="Verify the source and check contamination; send nothing.")
@_options.store
@_options.as_json
def command(words: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Score models on the benchmark published in DIR. KEY is a dotted key of the evaluation config."""
    from rules.evaluate.config import output_format

    # Arrow's own allocator keeps freed pages, so with it memory grows with the benchmark.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    as_json = as_json or output_format(options["config"]) == "json"
    click.get_current_context().meta["as_json"] = as_json
    folder = next((word for word in words if Path(word).is_dir()), None)  # Its name may hold `=`.
    others = tuple(word for word in words if word != folder)
    named, options["overrides"] = _options.target_and_overrides(others)
    options["inference"] = {key: options.pop(key) for key in ("temperature", "max_tokens", "seed")}
    options["where"] = _conditions(options["where"])
    with progress_bars() as progress:
        result = bfcl.evaluate(named or folder, progress=progress, **options)
    if as_json:
        out_json(result)
    else:
        show_scores(result)
    conclude(result)
    sys.exit(result.exit_status)


def _conditions(words: tuple[str, ...]) -> dict[str, list[str]]:
    conditions: dict[str, list[str]] = {}
    for word in words:
        column, equals, values = word.partition("=")
        if not equals:
            raise Error.at(
                f"--where {word}", "is not COLUMN=VALUE", "Write, say, --where category=claims,quotes."
            )
        conditions.setdefault(column.strip(), []).extend(value.strip() for value in values.split(","))
    return conditions
