"""A published row as the conversation that a candidate must hold."""

import json
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from rules.canonical import Json
from rules.pack.formats import CallOrder


class Dependency(Struct, frozen=True):
    """An argument that comes from the result of an earlier gold call."""

    at: list[str | int]  # Its place among the arguments.
    producer: int
    path: str


class Script(Struct, frozen=True):
    """What a template knows and its rows do not say. Calls and turns go by their index in gold."""

    dependencies: dict[int, list[Dependency]] = {}
    purposes: dict[int, str] = {}  # Of each text turn: its type of milestone.
    asked_slots: dict[int, str] = {}  # The hidden slot that a text turn asks for.
    hidden_slots: dict[str, list[str]] = {}  # By tool: those that it cannot be called without.
    mutating_tools: list[str] = []
    confirmation_parameter: str = "confirm"


class GoldCall(Struct, frozen=True):
    name: str
    arguments: Json
    turn_index: int
    result: str


class GoldTurn(Struct, frozen=True):
    """One assistant message, and what the user says next."""

    calls: list[int]
    text: str | None
    user_replies: list[str]


class Labels(Struct, frozen=True):
    """What scores are broken down by."""

    task_id: str
    template_id: str
    category: str | None
    difficulty: str | None
    turn_policy: str
    required_tools: list[str]
    intent: str | None = None


class Task(Struct, frozen=True):
    labels: Labels
    opening: list[Json]  # The messages before the first assistant turn.
    turns: list[GoldTurn]
    calls: list[GoldCall]
    tools: str  # As JSON: most tasks share one long text.
    call_order: CallOrder
    call_order_prefix: int | None
    script: Script
    fields: Json | None  # The task as assertions receive it. Only an oracle needs it.

    def exchanges(self) -> Iterator[range]:
        """The gold turns that answer each user turn."""
        start = 0
        for index, turn in enumerate(self.turns):
            if turn.user_replies or index == len(self.turns) - 1:
                yield range(start, index + 1)
                start = index + 1

    def prerequisites(self, index: int) -> list[int]:
        """The gold calls that `call_order` puts before this one. One batch's calls are unordered."""
        call = self.calls[index]
        earlier = [number for number in range(index) if self.calls[number].turn_index < call.turn_index]
        if self.call_order != "prefix":
            return earlier if self.call_order == "strict" else []
        required = self.labels.required_tools
        ahead = required[: required.index(call.name)] if call.name in required else []
        first_uses = {self.calls[number].name: number for number in reversed(earlier)}
        return [first_uses[name] for name in ahead[: self.call_order_prefix] if name in first_uses]


def task_of(row: Json, script: Script | None = None, fields: Json | None = None) -> Task:
    """Read a row of `benchmark.parquet`. Raises ValueError, LookupError or TypeError if it is unsound.

    It needs `task_id`, `messages`, `tools` (JSON text), `turn_policy` and `call_order`, and makes do
    without the other columns.
    """
    opening, turns, calls = _conversation(row["messages"])
    if not (opening and turns):
        raise ValueError("the conversation lacks a user or an assistant message")
    labels = Labels(
        row["task_id"],
        row.get("template_id") or row["task_id"].rpartition("__")[0] or row["task_id"],
        row.get("category"),
        row.get("difficulty"),
        row["turn_policy"],
        row.get("required_tools") or list(dict.fromkeys(call.name for call in calls)),
        row.get("intent"),
    )
    order = row["call_order"], row.get("call_order_prefix")
    return Task(labels, opening, turns, calls, row["tools"], *order, script or Script(), fields)


def _conversation(messages: list[Any]) -> tuple[list[Json], list[GoldTurn], list[GoldCall]]:
    results = {each["tool_call_id"]: each["content"] for each in messages if each["role"] == "tool"}
    opening: list[Json] = []
    turns: list[GoldTurn] = []
    calls: list[GoldCall] = []
    for message in messages:
        if message["role"] == "assistant":
            first = len(calls)
            for call in message.get("tool_calls") or ():
                name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
                calls.append(GoldCall(name, arguments, len(turns), results[call["id"]]))
            turns.append(GoldTurn(list(range(first, len(calls))), message.get("content"), []))
        elif not turns:
            opening.append({"role": message["role"], "content": message["content"]})
        elif message["role"] == "user":
            turns[-1].user_replies.append(message["content"])
    return opening, turns, calls
