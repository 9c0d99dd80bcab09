"""`bfcl build`."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import click

import bfcl
from bfcl.api.build import BuildFailed, BuildResult
from bfcl.cli import _completion, _options
from bfcl.cli._terminal import complain, out, out_json, progress_bars, say, say_moved, say_note, say_warning
from rules.documents.nodes import Node
from store.errors import FAILURE, Error


@click.command("build")
@click.argument(
    "words", nargs=-1, metavar="[TARGET] [KEY=VALUE]...", shell_complete=_completion.targets_and_assignments
)
@_options.config
@_options.jobs
@click.option("--dry-run", is_flag=True, help="Say what is stale and why, and change nothing.")
@click.option(
    "--skip-until",
    metavar="STAGE",
    shell_complete=_completion.stages,
    help="Build only if the checkpoints before this stage verify.",
)
@click.option("--check", is_flag=True, help="Rerun cached actions, and evict any whose output differs.")
@click.option("--preview", is_flag=True, help="Show one conversation of each template, and publish nothing.")
@click.option("--watch", is_flag=True, help="Build again whenever an input changes.")
@_options.store
@_options.remote
@click.option(
    "--push", is_flag=True, help="Upload the results, the pack and its held-out rows to the remote."
)
@click.option(
    "--cluster", metavar="ADDRESS", help="Run actions on this Dask scheduler's workers. Needs --push."
)
@_options.as_json
def command(
    words: tuple[str, ...],
    config: str,
    dry_run: bool,
    preview: bool,
    watch: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Build a benchmark, running only what is stale.

    TARGET is `prepare` (the gate alone), a stage that `bfcl graph` lists, or `generate` (everything).
    The default is the config's `stage`.

    KEY=VALUE sets a config key for this build, as in task_generation.tasks_per_category=50.
    """
    target, options["overrides"] = _options.target_and_overrides(words)
    if isinstance(stage := options["overrides"].pop("skip_until", None), Node) and stage.value is not None:
        options["skip_until"] = str(stage.value)
    of_a_build = {
        f"--{key.replace('_', '-')}": options[key] for key in ("check", "skip_until", "push", "cluster")
    }
    if preview:
        _refuse_beside("--preview", {"a target": target, "--dry-run": dry_run} | of_a_build)
    if dry_run:
        _refuse_beside("--dry-run", {"--watch": watch} | of_a_build)
    do = _dry_run if dry_run else _build
    once = _previewer(config, options, as_json) if preview else partial(do, config, target, options, as_json)
    if watch:
        for _ in bfcl.watch(config, overrides=options["overrides"]):
            once()
            say("Watching for changes. Ctrl-C stops.")
    else:
        sys.exit(once())


def _refuse_beside(flag: str, others: dict[str, object]) -> None:
    if given := [name for name, value in others.items() if value]:
        raise click.UsageError(f"{flag} does not go with {' or '.join(given)}.")


def _previewer(config: str, options: dict[str, Any], as_json: bool) -> Callable[[], int]:
    from bfcl.cli._preview import Previewer

    return Previewer(config, {key: options[key] for key in ("overrides", "jobs", "store")}, as_json)


def _build(config: str, target: str | None, options: dict[str, Any], as_json: bool) -> int:
    try:
        with progress_bars() as progress:
            result = bfcl.build(config, target, progress=progress, **options)
        status = FAILURE if result.evicted else 0
    except Error as error:
        result = (
            error.result if isinstance(error, BuildFailed) else BuildResult(problems=list(error.problems))
        )
        status = error.status
        complain(error)
    for warning in result.warnings:
        say_warning(warning)
    for note in result.notes:
        say_note(note)
    if result.status != "failed":
        _summarize(result)
    if result.pushed:
        say_moved("Pushed", result.pushed)
    if as_json:
        out_json(result)
    return status


def _summarize(result: BuildResult) -> None:
    funnel, actions = result.funnel, result.actions
    if funnel.steps:
        say(" → ".join(f"{count:,} {step}" for step, count in funnel.steps.items()))
    for reason, count in funnel.drops.items():
        say(f"  {count:,} dropped: {reason}")
    for reason, count in funnel.rejected_paraphrases.items():
        say(f"  {count:,} paraphrases rejected: {reason}")
    for category, (count, budget) in funnel.shortfalls.items():
        say(f"  {category} has only {count:,} of {budget:,} tasks: its slots allow no more")
    cached = actions.local_hits + actions.remote_hits
    work = f"{actions.executed:,} actions run, {cached:,} cached"
    work += f", {actions.remote_hits:,} of them on the remote" if actions.remote_hits else ""
    work += f", {result.oracle_episodes:,} episodes"
    work += f", {result.model_requests:,} model requests" if result.model_requests else ""
    say(
        f"{result.experiment_dir} ({work})",
        label="Built" if result.status == "built" else "Up to date:",
        color="green",
    )


def _dry_run(config: str, target: str | None, options: dict[str, Any], as_json: bool) -> int:
    forecast = bfcl.dry_run(
        config, target, **{key: options[key] for key in ("overrides", "jobs", "store", "remote")}
    )
    for warning in forecast.warnings:
        say_warning(warning)
    if as_json:
        out_json(forecast)
    else:
        out(str(forecast))
    return 0
