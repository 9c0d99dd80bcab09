"""`bfcl diff`."""

from collections.abc import Iterator
from itertools import takewhile
from operator import eq
from typing import TYPE_CHECKING, Any

import click

import bfcl
from bfcl.cli import _answers, _options
from bfcl.cli._answers import brief, heading, section
from bfcl.cli._terminal import out, out_json

if TYPE_CHECKING:
    from bfcl.audit.changes import BenchmarkDiff
    from bfcl.audit.flips import Paired
    from bfcl.audit.inputs import InputChange

_CONTEXT = 30  # Characters of a long text before the first that differs.


@click.command("diff")
@click.argument("before")
@click.argument("after")
@_answers.every
@_options.store
@_options.as_json
def command(before: str, after: str, every: bool, store: str | None, as_json: bool) -> None:
    """Compare two benchmarks, or two evaluations. Each is a directory or a run id."""
    from bfcl.audit.changes import BenchmarkDiff

    answer = bfcl.diff(before, after, store=store)
    if as_json:
        out_json(answer)
        return
    out(f"From {answer.before}\n  to {answer.after}")
    section("Inputs that changed", [row for each in answer.inputs for row in _input(each)], every=every)
    if isinstance(answer, BenchmarkDiff):
        _rows(answer, every)
    else:
        for pair in answer.candidates:
            _flips(pair, every)


def _input(change: "InputChange") -> Iterator[tuple[str, str, str]]:
    if change.change == "changed" and isinstance(change.before, dict) and isinstance(change.after, dict):
        for key in change.after:
            yield change.kind, change.name, f"{key}: {_edit(change.before[key], change.after[key])}"
    elif change.kind == "config" or (change.change == "changed" and change.kind != "file"):
        yield change.kind, change.name, _edit(change.before, change.after)
    else:
        yield change.kind, change.name, change.change


def _edit(before: Any, after: Any) -> str:
    if isinstance(before, str) and isinstance(after, str):
        alike = sum(takewhile(bool, map(eq, before, after)))
        if alike > _CONTEXT:
            before, after = (f"...{text[alike - _CONTEXT :]}" for text in (before, after))
    return f"{brief(before)} → {brief(after)}"


def _rows(answer: "BenchmarkDiff", every: bool) -> None:
    changes = {"added": answer.added, "removed": answer.removed, "changed": answer.changed}
    counts = [f"{len(rows):,} {name}" for name, rows in changes.items()]
    heading(f"Rows: {', '.join(counts)}, {answer.unchanged:,} unchanged")
    section("Columns that changed", [(name, count, "rows") for name, count in answer.columns.items()])
    for name, rows in changes.items():
        cells = [(each.task_id, ", ".join(each.columns), "← " + ", ".join(each.causes)) for each in rows]
        section(name.capitalize(), cells, every=every)
    _answers.dependents("Scores that this outdates", answer.outdated_scores, every=every)
    _answers.dependents("Translations that this outdates", answer.outdated_translations, every=every)


def _flips(pair: "Paired", every: bool) -> None:
    low, high = (f"{100 * each:+.1f}" for each in pair.interval_95)
    heading(f"{pair.before} → {pair.after}: {pair.rate_before:.1%} → {pair.rate_after:.1%}")
    out(f"  {pair.task_count:,} tasks paired, {pair.unpaired:,} scored on one side or on neither")
    out(f"  {len(pair.fixed):,} fixed, {len(pair.broken):,} broken: McNemar's exact p = {pair.p_value:.3g}")
    verdict = "unlikely to be chance" if pair.is_significant else "may be chance"
    out(f"  {100 * pair.difference:+.1f} points, 95% interval by template {low} to {high}: {verdict}")
    for title, flips in (("Fixed", pair.fixed), ("Broken", pair.broken)):
        section(title, [(each.task_id, each.reason or "") for each in flips], every=every)
