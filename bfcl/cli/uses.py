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
    out(f"{answer.subject} ({answer.kind}) bears on {len(answer.tasks):,} tasks of {answer.run_id}")
    if edit := answer.edit:
        facts = {"from": edit.since, "to": edit.until, "edited": ", ".join(edit.parts)}
        facts["changed with it"] = ", ".join(edit.beside)
        _answers.section("Its last edit", [each for each in facts.items() if each[1]])
        how = "use what was edited, or changed" if edit.parts else "changed"
        title = f"Tasks that {how} with this version ({len(edit.tasks):,})"
        _answers.section(title, list(zip(edit.tasks or ["None."])), every=every)
    _answers.section(f"All its tasks ({len(answer.tasks):,})", list(zip(answer.tasks)), every=every)
    _answers.dependents("Runs", answer.runs, every=every)
    _answers.dependents("Translations", answer.translations, every=every)
    _answers.dependents("Scores", answer.scores, every=every)
