"""Whether the columns of a published row agree with one another."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from rules.canonical import canonical, content_hash
from rules.publish.exports.rows import Row

_quoted = lru_cache(1024)(canonical)


def contradictions(row: Row) -> Iterator[str]:
    texts = [text for call in row.expected_tool_calls for _, text in call.arguments]
    texts += [message.content or "" for message in row.messages if message.role == "tool"]
    if not all(map(_is_canonical, (row.tools, row.metadata, *texts))):
        yield "holds JSON that is not canonical"
        return
    roles, exposed = [message.role for message in row.messages], _tool_names(row.tools)
    if "user" not in roles or "assistant" not in roles:
        yield "has no user message, or no assistant message"
    if _calls_made(row) != _calls_expected(row):
        yield "has calls in its messages that differ from expected_tool_calls"
    if not {call.function_name for call in row.expected_tool_calls}.union(row.required_tools) <= {*exposed}:
        yield "needs a tool that it does not expose"
    if len(set(exposed)) < len(exposed):
        yield "exposes two tools of one name"
    derived = {
        "tools_present": exposed,
        "required_tools_fingerprint": _fingerprint(*row.required_tools),
        "is_multi_turn": roles.count("user") > 1,
        "num_tool_calls": len(row.expected_tool_calls),
        "call_order_prefix": row.call_order_prefix if row.call_order == "prefix" else None,
        "system_prompt_id": _prompt_id(row.messages[0].content) if roles[:1] == ["system"] else None,
        "validated_by": ["schema", "replay", *(["assertions"] if row.success_assertions else [])],
        "src": f"{row.pack_id}:{row.template_id}",
    }
    for column, value in derived.items():
        if getattr(row, column) != value:
            yield f"has a {column} at odds with its other columns"


def _calls_made(row: Row) -> list[tuple[Any, ...]]:
    replies = [message for message in row.messages if message.role == "assistant"]
    return [
        (turn, position, call.function.name, call.function.arguments)
        for turn, reply in enumerate(replies)
        for position, call in enumerate(reply.tool_calls)
    ]


def _calls_expected(row: Row) -> list[tuple[Any, ...]]:
    return [
        (
            call.turn_index,
            call.position_in_group,
            call.function_name,
            "{" + ",".join(f"{_quoted(name)}:{text}" for name, text in sorted(call.arguments)) + "}",
        )
        for call in row.expected_tool_calls
    ]


@lru_cache(4096)
def _is_canonical(text: str) -> bool:
    try:
        return canonical(json.loads(text)) == text
    except ValueError:
        return False


@lru_cache(256)
def _tool_names(tools: str) -> list[str]:
    return [tool["function"]["name"] for tool in json.loads(tools)]


@lru_cache(256)
def _fingerprint(*names: str) -> str:
    return canonical(sorted(names))


@lru_cache(16)
def _prompt_id(prompt: str) -> str:
    return content_hash(prompt)[: len("sha256:") + 16]
