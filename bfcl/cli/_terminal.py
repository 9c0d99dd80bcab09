"""Writing to the terminal. Messages and progress go to standard error, results to standard output."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn

import click
import msgspec

from store.engine import Progress
from store.errors import Error
from store.remote import Shared

_MOST_PROBLEMS = 50
# A pack or a model can put any character in a message. None may steer the terminal.
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}


def printable(text: str) -> str:
    return text.translate(_CONTROLS).encode(errors="backslashreplace").decode()


def say(text: str, *, label: str = "", color: str | None = None) -> None:
    click.echo((click.style(label, fg=color, bold=True) + " " if label else "") + printable(text), err=True)


def say_warning(text: str) -> None:
    say(text, label="warning:", color="yellow")


def say_note(text: str) -> None:
    say(text, label="note:", color="yellow")


def out(text: str) -> None:
    click.echo(printable(text))


def size_text(size: int) -> str:
    power = min((len(str(size)) - 1) // 3, 4)
    return f"{size / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def say_moved(verb: str, shared: Shared) -> None:
    moved = f"{shared.files:,} files, {size_text(shared.bytes)}" if shared.files else "nothing was missing"
    say(f"{', '.join(shared.runs) or 'the actions'} ({shared.remote}: {moved})", label=verb, color="green")


def out_json(value: object) -> None:
    click.echo(msgspec.json.encode(value, enc_hook=str))


def out_table(rows: Sequence[Sequence[object]]) -> None:
    """Columns aligned with spaces: numbers to the right, text to the left."""
    cells = [[f"{cell:,}" if isinstance(cell, int) else printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row, texts in zip(rows, cells, strict=True):
        padded = (
            text.rjust(width) if isinstance(cell, int) else text.ljust(width)
            for cell, text, width in zip(row, texts, widths, strict=True)
        )
        click.echo("  ".join(padded).rstrip())


def complain(error: Error) -> None:
    for problem in error.problems[:_MOST_PROBLEMS]:
        say(
            f"{problem.where}: {problem.cause}" + (f" [{problem.code}]" if problem.code else ""),
            label="error:",
            color="red",
        )
        if problem.mend:
            say(f"  {problem.mend}")
    if (more := len(error.problems) - _MOST_PROBLEMS) > 0:
        say(f"... and {more} more.")


def fail(error: Error) -> NoReturn:
    complain(error)
    sys.exit(error.status)


@contextmanager
def progress_bars() -> Iterator[Progress | None]:
    """A bar for each stage, on a terminal. rich is imported only once there is work to show."""
    bars: Any = None
    rows: dict[str, Any] = {}

    def update(stage: str, finished: int, total: int) -> None:
        nonlocal bars
        bars = bars or stack.enter_context(_bars())
        if stage not in rows:
            rows[stage] = bars.add_task(printable(stage))
        if finished < total and bars.tasks[rows[stage]].finished:
            bars.tasks[rows[stage]].finished_time = None  # The stage has more to do after all.
        bars.update(rows[stage], completed=finished, total=total)

    with ExitStack() as stack:
        yield update if sys.stderr.isatty() else None


def _bars() -> Any:
    from rich import progress
    from rich.console import Console

    label = progress.TextColumn("{task.description}", markup=False)
    columns = label, progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
    return progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
