"""What each line of an export must say of its row.

Nothing here shares code with a writer. A reader takes a line apart and names each field of the row that it
gets wrong. Values that may hold numbers are compared as canonical text, so `1`, `1.0` and `true` all differ.
"""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice
from typing import Any, Protocol

import msgspec
from msgspec import Raw, Struct, field

from rules.canonical import canonical
from rules.publish.exports.rows import VERSION, Message, Row, ToolCall

OTHER = "messages"  # The field that the report blames for any difference that has no field of its own.

_BEFORE_A_KEYWORD = re.compile(r", (?=\w+=)")


class _Exact(Struct, forbid_unknown_fields=True, gc=False):
    pass


class Line(Protocol):
    @property
    def task_id(self) -> str: ...

    def differences(self, row: Row, place: int) -> Iterator[str]:
        """`place` counts the rows of the export that come before this one."""


class _Call(_Exact):
    turn_index: int
    call_group: int
    position_in_group: int
    function_name: str
    arguments: dict[str, Raw]


class _Said(_Exact):
    role: str
    content: str


class _Truth(_Exact):
    """The fields that both specified formats restate."""

    schema_version: str
    tools: Raw
    expected_tool_calls: list[_Call]
    success_assertions: list[str]
    call_order: str
    call_order_prefix: int | None

    def restates(self, row: Row) -> Iterator[str]:
        if not _spells(self.tools, row.tools):
            yield "tools"
        if not _are_the_calls(self.expected_tool_calls, row):
            yield "expected_tool_calls"
        yield from _changed(self, row, "success_assertions", "call_order", "call_order_prefix")
        if self.schema_version != VERSION:
            yield OTHER


class _Group(_Exact):
    turn_index: int
    call_group: int
    user_turn_index: int
    is_parallel: bool
    calls: list[int]


_RESTATED = {"task_id", "messages", "metadata", *_Truth.__struct_fields__}
_LABELS = {each.name: each.type for each in msgspec.structs.fields(Row) if each.name not in _RESTATED}
_Labels: Any = msgspec.defstruct("_Labels", [*_LABELS.items(), ("surface", Raw)], bases=(_Exact,))


class _Extension(_Truth):
    upstream_schema_version: str
    messages: list[Message]
    call_groups: list[_Group]
    metadata: _Labels


class Question(_Exact):
    task_id: str = field(name="id")
    question: list[list[_Said]]
    function: Raw
    extension: _Extension = field(name="x-nemotron")

    def differences(self, row: Row, place: int) -> Iterator[str]:
        extension = self.extension
        yield from extension.restates(row)
        if not _are_the_functions(bytes(self.function), row.tools):
            yield "tools"
        if not (
            extension.messages == row.messages
            and _is_the_question(self.question, row)
            and extension.call_groups == _groups(row)
            and extension.upstream_schema_version == "BFCL_v4_multi_turn"
            and _spells(extension.metadata.surface, row.metadata)
            and not _changed(extension.metadata, row, *_LABELS)
        ):
            yield OTHER


class Answer(_Exact):
    task_id: str = field(name="id")
    ground_truth: list[list[str]]

    def differences(self, row: Row, place: int) -> Iterator[str]:
        if not _is_the_ground_truth(self.ground_truth, row):
            yield "expected_tool_calls"


class _Step(_Exact):
    user_turn_index: int
    user_message: Message
    reference_assistant_messages: list[Message]
    tool_results: list[Message]
    expected_call_indexes: list[int]


class BundleRecord(_Truth):
    task_id: str
    turn_policy: str
    category: str | None
    difficulty: str | None
    reference_trace: list[Message]
    seed_messages: list[Message]
    replay_steps: list[_Step]

    def differences(self, row: Row, place: int) -> Iterator[str]:
        yield from self.restates(row)
        opening = next(index for index, message in enumerate(row.messages) if message.role == "user")
        if not (
            self.reference_trace == row.messages
            and self.seed_messages == row.messages[: opening + 1]
            and self.replay_steps == _steps(row.messages[opening:])
            and not _changed(self, row, "turn_policy", "category", "difficulty")
        ):
            yield OTHER


class BerkeleyQuestion(_Exact):
    id: str
    task_id: str
    question: list[list[_Said]]
    involved_classes: list[str]
    initial_config: dict[str, dict[str, str | int]]

    def differences(self, row: Row, place: int) -> Iterator[str]:
        episodes = [self.initial_config.get(name) for name in self.involved_classes]
        if not (_is_the_question(self.question, row) and episodes == [row.columns(("task_id", "seed"))]):
            yield OTHER
        if not self.id.endswith(f"_{place}"):
            yield "task_id"


class BerkeleyAnswer(Answer):
    task_id: str = field(name="task_id")
    id: str

    def differences(self, row: Row, place: int) -> Iterator[str]:
        yield from super().differences(row, place)
        if not self.id.endswith(f"_{place}"):
            yield "task_id"


class _ChatMessage(_Exact):
    role: str
    content: str | None
    tool_call_id: str | None = None
    tool_calls: list[ToolCall] = []


class Conversation(_Exact):
    task_id: str
    template_id: str
    intent: str | None
    category: str | None
    difficulty: str | None
    turn_policy: str
    call_order: str
    call_order_prefix: int | None
    is_multi_turn: bool
    num_tool_calls: int
    language: str
    messages: list[_ChatMessage]
    tools: Raw

    def differences(self, row: Row, place: int) -> Iterator[str]:
        if not _spells(self.tools, row.tools):
            yield "tools"
        yield from _changed(self, row, "call_order", "call_order_prefix")
        labels = ("template_id", "intent", "category", "difficulty", "turn_policy")
        if (
            [Message(**msgspec.structs.asdict(each)) for each in self.messages] != row.messages
            or self.language != json.loads(row.metadata)["language"]
            or _changed(self, row, *labels, "is_multi_turn", "num_tool_calls")
        ):
            yield OTHER


def _changed(found: object, row: Row, *names: str) -> list[str]:
    return [name for name in names if getattr(found, name) != getattr(row, name)]


def _spells(found: Raw, text: str) -> bool:
    return found == Raw(text)


def _are_the_calls(found: list[_Call], row: Row) -> bool:
    return found == [
        _Call(
            call.turn_index,
            call.call_group,
            call.position_in_group,
            call.function_name,
            {name: Raw(text) for name, text in call.arguments},
        )
        for call in row.expected_tool_calls
    ]


@lru_cache(256)
def _are_the_functions(found: bytes, tools: str) -> bool:
    return canonical(json.loads(found)) == canonical([tool["function"] for tool in json.loads(tools)])


def _is_the_question(found: list[list[_Said]], row: Row) -> bool:
    prompts = [(each.role, each.content) for each in row.messages if each.role in ("system", "user")]
    said = [(each.role, each.content) for turn in found for each in turn]
    ends = [turn[-1].role for turn in found if turn]
    return said == prompts and len(ends) == len(found) and ends == [r for r, _ in prompts if r == "user"]


def _groups(row: Row) -> list[_Group]:
    groups, user_turn, made = [], -1, 0
    for message in row.messages:
        user_turn += message.role == "user"
        if size := len(message.tool_calls):
            first = row.expected_tool_calls[made]
            indexes = list(range(made, made + size))
            groups.append(_Group(first.turn_index, first.call_group, user_turn, size > 1, indexes))
            made += size
    return groups


def _steps(messages: list[Message]) -> list[_Step]:
    steps, made = list[_Step](), 0
    for message in messages:
        if message.role == "user":
            steps.append(_Step(len(steps), message, [], [], []))
        elif message.role == "tool":
            steps[-1].tool_results.append(message)
            steps[-1].expected_call_indexes.append(made)
            made += 1
        else:
            steps[-1].reference_assistant_messages.append(message)
    return steps


def _is_the_ground_truth(found: list[list[str]], row: Row) -> bool:
    calls = iter(row.expected_tool_calls)
    wanted: list[list[tuple[str, list[tuple[str, str]]]]] = []
    for message in row.messages:
        if message.role == "user":
            wanted.append([])
        for call in islice(calls, len(message.tool_calls)):
            wanted[-1].append((call.function_name, call.arguments))
    return [list(map(_parsed, turn)) for turn in found] == wanted


def _parsed(spelled: str) -> tuple[str, list[tuple[str, str]]] | None:
    """A Python call's name, and its arguments as canonical JSON."""
    name, _, rest = spelled.partition("(")
    if not rest.endswith(")"):
        return None
    # Single arguments recur far more than calls do. A cut inside a string leaves pieces that do not parse.
    for pieces in (_BEFORE_A_KEYWORD.split(rest[:-1]), [rest[:-1]]):
        with suppress(SyntaxError, ValueError, TypeError, RecursionError):
            return name, [argument for piece in pieces for argument in _keywords(piece)]
    return None


@lru_cache(4096)
def _keywords(source: str) -> list[tuple[str, str]]:
    match ast.parse(f"f({source}\n)", mode="eval").body:
        case ast.Call(func=ast.Name(), args=[], keywords=keywords):
            values = [(each.arg, ast.literal_eval(each.value)) for each in keywords]
            pairs = (dict({name: value} if name else value).items() for name, value in values)
            return [(name, canonical(value)) for name, value in chain.from_iterable(pairs)]
    raise ValueError("not a call with keywords only")
