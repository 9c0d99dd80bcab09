"""`bfcl show`."""

import shutil
import textwrap
from collections.abc import Iterable
from itertools import zip_longest
from typing import TYPE_CHECKING

import click

import bfcl
from bfcl.audit.conversations import Conversation, Line
from bfcl.cli import _answers, _options
from bfcl.cli._answers import heading, section
from bfcl.cli._terminal import out, out_json, printable

if TYPE_CHECKING:
    from bfcl.audit.episodes import Episode

_MARGIN = len("assistant ")
_NARROWEST = 60


@click.command("show")
@click.argument("task")
@_answers.run
@_options.store
@_options.as_json
def command(task: str, run: str | None, store: str | None, as_json: bool) -> None:
    """Print a task as a conversation. If --run is an evaluation, its episodes stand beside the gold."""
    _answers.spare_numpy()
    answer = bfcl.show(task, run=run, store=store)
    if as_json:
        out_json(answer)
        return
    width = max(_NARROWEST, shutil.get_terminal_size((120, 0)).columns)
    out(f"{answer.task_id}\nRun {answer.run_id}")
    if isinstance(answer, Conversation):
        _conversation(answer, width)
    else:
        for episode in answer.episodes:
            _episode(episode, width)


def _conversation(task: Conversation, width: int) -> None:
    lists = {"tools": task.tools, "assertions": task.assertions}
    section("Task", [*task.labels.items(), *((name, ", ".join(each)) for name, each in lists.items())])
    heading("Conversation")
    out("\n".join(_wrapped(task.lines, width)))
    if task.drop:
        section(f"Dropped by {task.drop.stage}", [(task.drop.reason, task.drop.detail)])


def _episode(episode: "Episode", width: int) -> None:
    verdict = {True: "passed", False: "failed", None: "unscored"}[episode.success]
    reason = "" if episode.success else f" ({episode.reason})"
    heading(f"{episode.candidate}, trial {episode.trial}: {verdict}{reason}")
    half = (width - 3) // 2
    for exchange in episode.exchanges:
        out("\n".join(["", *_wrapped(exchange.prompt, width)]))
        gold = ["GOLD", *_wrapped(exchange.gold, half)]
        played = ["CANDIDATE", *_wrapped(exchange.candidate, half)]
        for left, right in zip_longest(gold, played, fillvalue=""):
            out(f"{left:<{half}} │ {right}".rstrip())
    rows = [("why", episode.detail)] if episode.detail else []
    if mismatch := episode.mismatch:
        rows += [("expected", each) for each in mismatch.expected]
        rows += [("actual", each) for each in mismatch.actual]
        rows += [
            ("differs", f"{path}: {gold} in gold, {sent} here")
            for path, (gold, sent) in mismatch.arguments.items()
        ]
    section("What went wrong", rows)


def _wrapped(lines: Iterable[Line], width: int) -> list[str]:
    """Only a role stands in the margin, so no text can pass for another speaker's."""
    rows = []
    for line in lines:
        parts = [
            part
            for paragraph in printable(_text(line)).split("\n")
            for part in textwrap.wrap(paragraph, width - _MARGIN, break_on_hyphens=False)
        ]
        rows += [f"{'' if number else line.role:<{_MARGIN}}{part}" for number, part in enumerate(parts)]
    return rows


def _text(line: Line) -> str:
    if line.role != "call":
        return line.text
    pairs = {name: f"{name}={value}" if name else value for name, value in line.arguments.items()}
    arguments = (f"»{pair}«" if name in line.marked else pair for name, pair in pairs.items())
    call = f"{line.text}({', '.join(arguments)})"
    return f"{call} [{line.note}]" if line.note else call
