"""A published row, typed. JSON inside it stays canonical text, which writers splice in unparsed."""

from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from rules.canonical import Json

VERSION = "1.0"
FAULT_MEND = "This is a fault in bfcl: please report it."


class Function(Struct, frozen=True, forbid_unknown_fields=True, gc=False):
    arguments: str
    name: str


class ToolCall(Struct, frozen=True, forbid_unknown_fields=True, gc=False):
    function: Function
    id: str
    type: str


class Message(Struct, forbid_unknown_fields=True, gc=False):
    content: str | None
    role: str
    tool_call_id: str | None
    tool_calls: list[ToolCall]


class ExpectedCall(Struct, frozen=True, gc=False):
    arguments: list[tuple[str, str]]  # In the order that the template gave them.
    call_group: int
    function_name: str
    position_in_group: int
    turn_index: int

    def decoded(self) -> Json:
        return msgspec.structs.asdict(self) | {
            "arguments": {name: Raw(text) for name, text in self.arguments}
        }


class Turn(NamedTuple):
    """A user message, all that follows it before the next, and the indexes of the calls among that."""

    user: Message
    replies: list[Message]
    calls: list[int]


class Row(Struct, gc=False):
    task_id: str
    template_id: str
    variant_index: int
    messages: list[Message]
    tools: str
    expected_tool_calls: list[ExpectedCall]
    success_assertions: list[str]
    fixture_refs: list[str]
    intent: str | None
    category: str | None
    difficulty: str | None
    required_tools: list[str]
    required_tools_fingerprint: str
    tools_present: list[str]
    turn_policy: str
    is_multi_turn: bool
    num_tool_calls: int
    call_order: str
    call_order_prefix: int | None
    system_prompt_id: str
    tier: str
    gold_eligible: bool
    validated_by: list[str]
    pack_id: str
    pack_version: str
    seed: int
    paraphrase_model: str | None
    paraphrase_model_canonical: str | None
    held_out_hit: bool | None
    src: str
    metadata: str

    def columns(self, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    def preamble(self) -> list[Message]:
        """What comes before the first user message."""
        return self.messages[: [message.role for message in self.messages].index("user")]

    def turns(self) -> list[Turn]:
        turns: list[Turn] = []
        made = 0
        for message in self.messages:
            if message.role == "user":
                turns.append(Turn(message, [], []))
            elif turns:
                turns[-1].replies.append(message)
                turns[-1].calls.extend(range(made, made + len(message.tool_calls)))
                made += len(message.tool_calls)
        return turns
