"""`bfcl build --preview` over the graph: the conversations that the gate tries, and its verdict."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

from msgspec import Struct

from bfcl.targets import gate
from bfcl.targets.context import Build
from bfcl.targets.pack import prepared
from bfcl.targets.shards import Pipeline, expand_templates
from rules.canonical import Json
from rules.generate.executable_replay import Replay
from rules.generate.expected_trace import Trace
from rules.generate.prepare import Compiled
from rules.generate.render import Surface
from store.errors import Error, Problem


class Message(Struct, frozen=True, omit_defaults=True):
    """What someone says or, with the role `tool`, a gold call and its result."""

    role: Literal["user", "assistant", "tool"]
    content: str | None = None
    tool: str | None = None
    arguments: Json | None = None
    result: Any = None  # None if the replay failed.


class Conversation(Struct, frozen=True):
    template_id: str
    category: str
    turn_policy: str
    is_held_out: bool
    messages: list[Message]


class Preview(Struct, frozen=True):
    conversations: list[Conversation]
    problems: list[Problem]  # Why the pack is not Gold.


def preview(build: Build) -> Preview:
    templates, problems = prepared(build).templates, list[Problem]()
    try:
        gate.prepare(build)
    except Error as error:
        problems += error.problems
    conversations = []
    for template in templates:
        # A template that cannot be shown is among the problems, or will be once those are mended.
        with suppress(Error):
            conversations.append(_conversation(build, template))
    return Preview(conversations, problems)


def _conversation(build: Build, template: Compiled) -> Conversation:
    (shard,) = expand_templates(build, gate.STAGE, [(template, 1)], budget=1)
    made, get = Pipeline(build, [shard], gate.STAGE), build.objects.get
    messages = _messages(
        get(made.surfaces[shard])[0], get(made.traces[shard])[0], get(made.replays[shard])[0]
    )
    policy = get(template.traits).turn_policy
    return Conversation(
        template.origin.template_id, template.category, policy, template.is_reserved, [*messages]
    )


def _messages(surface: Surface, trace: Trace, replay: Replay) -> Iterator[Message]:
    results = map(json.loads, replay.results)
    for turn in surface.turns:
        if turn.kind != "calls":
            yield Message("user" if turn.kind == "user" else "assistant", turn.content)
        for call in trace.calls:
            if call.call_group == turn.call_group:
                yield Message("tool", None, call.function_name, call.arguments, next(results, None))
