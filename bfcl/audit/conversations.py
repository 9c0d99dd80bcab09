"""A task's gold conversation, as lines to read."""

import json
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from bfcl.audit.stages import Drop
from rules.canonical import Json, canonical

LABELS = ("template_id", "category", "difficulty", "turn_policy")


class Line(Struct, frozen=True, omit_defaults=True):
    """Of a call, `text` is the tool, `arguments` are JSON by name, and `marked` names those that differ."""

    role: Literal["system", "user", "assistant", "call", "result"]
    text: str
    arguments: dict[str, str] = {}
    marked: list[str] = []
    note: str = ""


class Conversation(Struct, frozen=True, tag="task", tag_field="kind"):
    task_id: str
    run_id: str
    labels: Json
    tools: list[str]
    assertions: list[str]
    lines: list[Line]
    drop: Drop | None = None


def call_line(name: str, arguments: Json, marked: list[str] | None = None, note: str = "") -> Line:
    return Line("call", name, {key: canonical(value) for key, value in arguments.items()}, marked or [], note)


def of_row(row: Json, run_id: str) -> Conversation:
    return _conversation(row["task_id"], run_id, row, list(_said(row["messages"])))


def of_dropped(task_id: str, run_id: str, rows: dict[str, Json], drop: Drop | None) -> Conversation:
    """A dropped task has no published row. Its stages' rows tell as much of it as was made."""
    calls = json.loads(rows["expected_trace"]["expected_tool_calls"])
    results = json.loads(rows["executable_replay"]["tool_results"])
    lines = []
    for turn in json.loads(rows["render"]["turns"]):
        if turn["kind"] != "calls":
            lines.append(Line(turn["kind"].removesuffix("_text"), turn["content"]))
            continue
        due = [number for number, call in enumerate(calls) if call["call_group"] == turn["call_group"]]
        lines += [call_line(calls[number]["function_name"], calls[number]["arguments"]) for number in due]
        lines += [Line("result", canonical(results[number])) for number in due if results]
    return _conversation(task_id, run_id, rows["expand"], lines, drop)


def _conversation(
    task_id: str, run_id: str, row: Json, lines: list[Line], drop: Drop | None = None
) -> Conversation:
    labels = {name: row[name] for name in LABELS}
    return Conversation(task_id, run_id, labels, row["tools_present"], row["success_assertions"], lines, drop)


def _said(messages: list[Json]) -> Iterator[Line]:
    for message in messages:
        if message["content"] is not None:
            yield Line("result" if message["role"] == "tool" else message["role"], message["content"])
        for function in (call["function"] for call in message["tool_calls"] or ()):
            yield call_line(function["name"], json.loads(function["arguments"]))
