"""Learning from a template what its rows leave unsaid: dependencies, hidden slots, the point of each text."""

from collections.abc import Iterator
from typing import Any

from rules.canonical import Json, canonical
from rules.evaluate.tasks import Dependency, Script
from rules.generate.placeholders import PLACEHOLDER
from rules.generate.state_machine import Plan, TextTurn, UserTurn, is_marker
from rules.pack.formats import Template
from rules.pack.tools import mutates, parameters_of


def script_of(template: Template, plan: Plan, tools: dict[str, Json], confirmation_parameter: str) -> Script:
    spoken = [turn for turn in plan.turns if not isinstance(turn, UserTurn)]
    texts = {index: turn for index, turn in enumerate(spoken) if isinstance(turn, TextTurn)}
    asked = {
        index: turn.slot
        for index, turn in texts.items()
        if turn.milestone_type == "ask_for_slot" and turn.slot
    }
    producers = {call.id: index for index, call in enumerate(plan.calls)}
    dependencies = {
        index: [Dependency(at, producers[marker["call"]], marker["path"]) for at, marker in found]
        for index, call in enumerate(plan.calls)
        if (found := [each for name, value in call.args.items() for each in _markers(value, [name])])
    }
    hidden = [slot for slot in template.hidden_slots if slot in asked.values()]
    return Script(
        dependencies,
        {index: turn.milestone_type for index, turn in texts.items()},
        asked,
        _hidden_slots(plan, hidden) if plan.calls else _unanswered(template, tools),
        [name for name, tool in tools.items() if mutates(tool)],
        confirmation_parameter,
    )


def _markers(value: Any, at: list[str | int]) -> Iterator[tuple[list[str | int], Json]]:
    if is_marker(value):
        yield at, value["from_result"]
    elif isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _markers(child, [*at, key])


def _hidden_slots(plan: Plan, hidden: list[str]) -> dict[str, list[str]]:
    read: dict[str, set[str]] = {}
    for call in plan.calls:
        read.setdefault(call.tool, set()).update(call.filled, PLACEHOLDER.findall(canonical(call.args)))
    return {tool: sorted(needed) for tool, slots in read.items() if (needed := slots.intersection(hidden))}


def _unanswered(template: Template, tools: dict[str, Json]) -> dict[str, list[str]]:
    """Where gold only asks, no call shows which tools need the answer, so their parameters' names must."""
    required = {
        name: parameters_of(tool).get("required", [])
        for name, tool in tools.items()
        if name in (template.tools_present or tools)
    }
    # A slot goes by its own name, and by that of the field or parameter that its values come from.
    names = {name: {name, (slot.source or "").rpartition(".")[2]} for name, slot in template.slots.items()}
    named = {
        tool: needed
        for tool, parameters in required.items()
        if (needed := [slot for slot in template.hidden_slots if names[slot].intersection(parameters)])
    }
    said = {each for slot in names.keys() - template.hidden_slots for each in names[slot]}
    return named or {
        tool: ["the missing detail"]
        for tool, parameters in required.items()
        if not said.issuperset(parameters)
    }
