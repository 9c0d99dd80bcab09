"""`bfcl uses`."""

import click

import bfcl
from bfcl.cli import _answers, _options
from bfcl.cli._terminal import out, out_json


@click.command("uses")
@click.argument("subject")
@_answers.run
@_answers.every
@_options.store
@_options.as_json
def command(subject: str, run: str | None, every: bool, store: str | None, as_json: bool) -> None:
    """List what depends on something: tasks, runs and scores.

    SUBJECT is a path, a hash, a run or task id, a template, a tool, a model, or a fixture row as
    COLLECTION/KEY. If a name is of several kinds, write template:NAME, tool:NAME, model:NAME or row:NAME.
    """
    answer = bfcl.uses(subject, run=run, store=store)
    if as_json:
        out_json(answer)
        return
    out(f"The {answer.kind} {answer.subject} bears on {len(answer.tasks):,} tasks of {answer.run_id}")
    _answers.section("Tasks", list(zip(answer.tasks)), every=every)
    if edit := answer.edit:
        title = (
            f"Gold calls or results that changed with this version, since {edit.since} ({len(edit.tasks):,})"
        )
        _answers.section(title, list(zip(edit.tasks or ["None."])), every=every)
    _answers.dependents("Runs", answer.runs, every=every)
    _answers.dependents("Translations", answer.translations, every=every)
    _answers.dependents("Scores", answer.scores, every=every)
