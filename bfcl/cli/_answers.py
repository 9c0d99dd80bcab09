"""What the audit commands share when they print for people."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from bfcl.cli._terminal import out, out_table, printable
from rules.canonical import canonical

if TYPE_CHECKING:
    from bfcl.audit.dependents import Dependent

_MOST_ROWS = 20
_MOST_CHARACTERS = 100

run = click.option(
    "--run", metavar="RUN", help="A run id or a directory. Default: the newest run that has it."
)
every = click.option("--all", "every", is_flag=True, help=f"List all, not only the first {_MOST_ROWS}.")


def spare_numpy() -> None:
    """pyarrow loads numpy if it can, which is a quarter of the time of a question. None of them needs it."""
    sys.modules.setdefault("numpy", None)  # type: ignore[arg-type]


def heading(text: str) -> None:
    click.echo("\n" + click.style(printable(text), bold=True))


def section(title: str, rows: Sequence[Sequence[object]], *, every: bool = True) -> None:
    """A table under a heading, if it has rows. No text in a cell can start a line of its own."""
    if rows:
        heading(title)
        shown = rows if every else rows[:_MOST_ROWS]
        out_table([["", *(_one_line(cell) for cell in row)] for row in shown])
        if more := len(rows) - len(shown):
            out(f"  ... and {more:,} more (--all lists them)")


def dependents(title: str, found: Sequence["Dependent"], *, every: bool) -> None:
    rows = [
        (
            each.run_id,
            each.tasks,
            f"of {each.of:,} tasks" if each.of else "tasks",
            ", ".join(each.models),
            each.directory,
        )
        for each in found
    ]
    section(f"{title} ({len(found):,})", rows, every=every)


def brief(value: object) -> str:
    text = canonical(value)
    return text if len(text) <= _MOST_CHARACTERS else text[: _MOST_CHARACTERS - 3] + "..."


def _one_line(cell: object) -> object:
    return cell.replace("\n", "\\n") if isinstance(cell, str) else cell
