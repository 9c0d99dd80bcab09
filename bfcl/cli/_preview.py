"""`bfcl build --preview`."""

import json
from typing import Any

import click

import bfcl
from bfcl.cli._terminal import complain, out_json, printable, say
from bfcl.targets.preview import Conversation, Message, Preview
from store.errors import Error

_LONGEST_RESULT = 200
_COLORS = {"user": "cyan", "assistant": "green", "tool": "magenta"}


class Previewer:
    """Called again after an edit, it prints only the conversations that changed."""

    def __init__(self, config: str, options: dict[str, Any], as_json: bool) -> None:
        self._config = config
        self._options = options
        self._as_json = as_json
        self._shown: list[Conversation] = []

    def __call__(self) -> int:
        try:
            preview = bfcl.preview(self._config, **self._options)
            error = Error(*preview.problems)
        except Error as raised:
            preview, error = Preview([], list(raised.problems)), raised
        changed = [each for each in preview.conversations if each not in self._shown]
        self._shown = preview.conversations or self._shown
        if self._as_json:
            out_json(preview)
        else:
            for conversation in changed:
                _show(conversation)
        if error.problems:
            complain(error)
            return error.status
        same = len(preview.conversations) - len(changed)
        summary = f"{len(preview.conversations)} templates" + (f", {same} as before" if same else "")
        say(f"{summary}. Nothing was published.", label="Gold:", color="green")
        return 0


def _show(conversation: Conversation) -> None:
    labels = [conversation.category, conversation.turn_policy]
    if conversation.is_held_out:
        labels.append("held out")
    title = click.style(printable(conversation.template_id), bold=True)
    click.echo(title + printable(f" ({', '.join(labels)})"))
    for message in conversation.messages:
        text = printable(_text(message)).rstrip().replace("\n", "\n" + " " * 13)
        click.echo(f"  {click.style(f'{message.role:<9}', fg=_COLORS[message.role])}  {text}")
    click.echo()


def _text(message: Message) -> str:
    if message.arguments is None:
        return message.content or ""
    arguments = ", ".join(f"{name}={_json(value)}" for name, value in message.arguments.items())
    call = f"{message.tool}({arguments})"
    if message.result is None:
        return call
    result = _json(message.result)
    return f"{call}\n→ {result if len(result) <= _LONGEST_RESULT else result[:_LONGEST_RESULT] + '…'}"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
