"""What servers spell differently, read as meant. Nothing here repairs what a model wrote."""

import json
import re
from collections.abc import Iterable
from itertools import count
from typing import Any

from msgspec import Struct

from rules.canonical import Json, sha256
from rules.models.chat import NoReply

_REASONING = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks")
_TRUNCATED = ("length", "content_filter", "max_tokens", "max_output_tokens", "model_length")
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")  # By the server, not by the model.
_REJECTED = "rejected"
# How llama.cpp and Ollama say that the model wrote a call which they cannot parse.
_REJECTION = re.compile(r"HTTP [45]00: .*(Failed to parse input at pos|error parsing tool call)")
_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")
_LONGEST_NAME = 64


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: str


class Reply(Struct, frozen=True):
    message: Json  # In standard form, for the history.
    content: str | None
    calls: list[ToolCall]
    finish_reason: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None

    @property
    def is_truncated(self) -> bool:
        return self.finish_reason in _TRUNCATED

    @property
    def is_rejected(self) -> bool:
        """If so, the content is the server's error."""
        return self.finish_reason == _REJECTED

    @property
    def has_reasoning(self) -> bool:
        return any(self.message.get(field) for field in _REASONING)


class WireTools:
    """Tools under names that every server takes. The mapping is reversible, and leaves such names alone."""

    def __init__(self, tools: list[Json]) -> None:
        names = [tool["function"]["name"] for tool in tools]
        self.real_names: dict[str, str] = {}
        self.tools = []
        for name, tool in zip(names, tools, strict=True):
            safe = _UNSAFE.sub("_", name)
            if len(safe) > _LONGEST_NAME or (safe != name and (safe in names or safe in self.real_names)):
                safe = f"{safe[: _LONGEST_NAME - 9]}_{sha256(name)[:8]}"
            self.real_names[safe] = name
            self.tools.append(tool | {"function": tool["function"] | {"name": safe}})


def rejects_a_call(error: str) -> bool:
    """Such an error is the model's reply. Asking again would give it a second chance, or never end."""
    return _REJECTION.match(error) is not None


def read_reply(body: str, history: list[Json], real_names: dict[str, str]) -> Reply:
    """Raises `NoReply` unless the body is a chat completion with one choice, or rejects a call."""
    if rejects_a_call(body):
        return Reply({}, body, [], _REJECTED)
    try:
        document = json.loads(body)
        if "\\ud" in body.lower():  # Half a surrogate pair can be written to no file.
            document = json.loads(json.dumps(document, ensure_ascii=False).encode(errors="replace"))
        [choice] = document["choices"]
        if choice.get("finish_reason") in _BROKEN_OFF:
            raise ValueError(choice["finish_reason"])
        return _reply(choice, document.get("usage") or {}, history, real_names)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        detail = f"the reply is no chat completion with one choice: {' '.join(body[:400].split())}"
        raise NoReply(detail, is_malformed=True) from None


def _reply(choice: Json, usage: Json, history: list[Json], real_names: dict[str, str]) -> Reply:
    sent = choice["message"]
    content = _text(sent.get("content")) or _text(sent.get("refusal"))
    taken = {message["tool_call_id"] for message in history if message["role"] == "tool"}
    made = sent.get("tool_calls") or ([{"function": old}] if (old := sent.get("function_call")) else [])
    calls, message = [], dict[str, Any](role="assistant", content=content or None)
    for each in made:
        call = _call(each, taken)
        message.setdefault("tool_calls", []).append(_standard(call, each))
        calls.append(ToolCall(call.id, real_names.get(call.name, call.name), call.arguments))
    message |= {field: sent[field] for field in _REASONING if sent.get(field) is not None}
    tokens = (usage.get(name) for name in ("prompt_tokens", "completion_tokens"))
    reason = str(choice.get("finish_reason") or "").lower() or None
    return Reply(message, content, calls, reason, *(each if type(each) is int else None for each in tokens))


def _text(content: Any) -> str | None:
    if content is None or isinstance(content, str):
        return content
    parts: Iterable[Json] = content
    return "".join(part["text"] for part in parts if part.get("type") == "text")


def _call(call: Json, taken: set[str]) -> ToolCall:
    arguments, call_id = call["function"].get("arguments"), call.get("id")
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    if not (isinstance(call_id, str) and call_id.strip()) or call_id in taken:
        # Nine letters and digits, which is all that the strictest templates take.
        call_id = next(made for number in count(len(taken)) if (made := f"call{number:05}") not in taken)
    taken.add(call_id)
    name = str(call["function"].get("name") or "")
    return ToolCall(call_id, name, "{}" if arguments.strip() in ("", "null") else arguments)


def _standard(call: ToolCall, sent: Json) -> Json:
    """A server may refuse a history with a name that the model made up, unless that is spelled safely."""
    function = {"name": _UNSAFE.sub("_", call.name)[:_LONGEST_NAME] or "_", "arguments": call.arguments}
    signed = {"extra_content": sent["extra_content"]} if sent.get("extra_content") else {}
    return {"id": call.id, "type": "function", "function": function} | signed
