"""The `state_machine` stage: the order of a template's turns, and which calls the user has approved."""

from collections import Counter
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

import msgspec
from msgspec import Struct

from rules.canonical import Json, canonical
from rules.documents.text import suggestion
from rules.generate.tasks import Task, Traits, template_place
from rules.pack.formats import Milestone, Template
from rules.pack.tools import parameters_of
from rules.tables import Part
from store.digests import Ref
from store.errors import Error
from store.rule import Work

_MILESTONE_TYPES = ("tool_call", "ask_for_slot", "ask_confirm", "decline", "final_answer")


class UserTurn(Struct, frozen=True, tag="user"):
    entry_index: int | None = None  # Into `user_simulator_turns`; None for the opening.
    corrects: bool = False


class TextTurn(Struct, frozen=True, tag="text"):
    milestone_index: int
    milestone_type: str
    slot: str | None  # The one that it names, else the only hidden one.


class PlannedCall(Struct, frozen=True):
    id: str | None
    tool: str
    args: Json
    filled: list[str]  # Required arguments that take the slot of their name.


class Batch(Struct, frozen=True, tag="calls"):
    call_group: int
    turn_index: int
    is_confirmed: bool
    calls: list[PlannedCall]


Turn = UserTurn | TextTurn | Batch


class Plan(Struct, frozen=True):
    turns: list[Turn]

    @property
    def user_turns(self) -> list[UserTurn]:
        return [turn for turn in self.turns if isinstance(turn, UserTurn)]

    @property
    def batches(self) -> list[Batch]:
        return [turn for turn in self.turns if isinstance(turn, Batch)]

    @property
    def calls(self) -> list[PlannedCall]:
        return [call for batch in self.batches for call in batch.calls]

    @property
    def is_dependent(self) -> bool:
        return any(list(markers(call.args)) for call in self.calls)

    def replies(self, index: int) -> list[UserTurn]:
        """The user turns that directly follow a turn."""
        following = takewhile(lambda turn: isinstance(turn, UserTurn), self.turns[index + 1 :])
        return Plan(list(following)).user_turns


def is_marker(value: Any) -> bool:
    """Whether an argument is taken from an earlier result."""
    return isinstance(value, dict) and list(value) == ["from_result"]


def markers(value: Any) -> Iterator[Any]:
    if is_marker(value):
        yield value["from_result"]
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from markers(child)


def plan_conversation(template: Template, tools: dict[str, Json]) -> Plan:
    milestones, groups = template.assistant_milestones, _assistant_turns(template)
    followers = _followers(template, groups)
    turns: list[Turn] = [UserTurn()]
    batches, is_approved = 0, False
    for turn_index, group in enumerate(groups):
        first = milestones[group[0]]
        if first.type == "tool_call":
            calls = [_call(milestones[index], template, tools) for index in group]
            turns.append(Batch(batches, turn_index, is_approved, calls))
            batches += 1
        else:
            only_hidden = template.hidden_slots[0] if len(template.hidden_slots) == 1 else None
            turns.append(TextTurn(group[0], first.type, first.slot or only_hidden))
        if first.type in ("tool_call", "ask_for_slot"):  # One uses an approval up, and the other cancels it.
            is_approved = False
        if first.type.startswith("ask_") and not followers[turn_index] and turn_index < len(groups) - 1:
            cause = f"nothing answers the {first.type} at assistant_milestones[{group[0]}]"
            raise _refusal(template, cause, "Add a user_simulator_turns entry whose `after` names it.")
        for number, entry in enumerate(followers[turn_index]):
            reply = UserTurn(entry, corrects=bool(template.user_simulator_turns[entry].slot_updates))
            turns.append(reply)
            if reply.corrects:
                is_approved = False
            elif number == 0 and first.type == "ask_confirm":
                is_approved = True
    return Plan(turns)


def _assistant_turns(template: Template) -> list[list[int]]:
    """The milestones of each assistant turn, by index."""
    groups: list[list[int]] = []
    labels: list[int | str | None] = []  # The `call_group` of each turn.
    for index, milestone in enumerate(template.assistant_milestones):
        if milestone.type not in _MILESTONE_TYPES:
            cause = f"`{milestone.type}` is no type of milestone"
            raise _refusal(template, cause, suggestion(milestone.type, _MILESTONE_TYPES))
        label = milestone.call_group if milestone.type == "tool_call" else None
        if label is None or label not in labels:
            groups.append([index])
            labels.append(label)
        elif label == labels[-1]:
            groups[-1].append(index)
        else:
            cause = f"call_group {label} is used again after a gap"
            raise _refusal(template, cause, "Give the later calls another.")
    return groups


def _followers(template: Template, groups: list[list[int]]) -> list[list[int]]:
    """For each assistant turn, the simulator turns that follow it, in delivery order."""
    milestones = template.assistant_milestones
    ids = [milestone.id for milestone in milestones if milestone.id]
    if repeated := [name for name, count in Counter(ids).items() if count > 1]:
        raise _refusal(template, f"two milestones have the id `{repeated[0]}`", "Rename one.")
    counts = Counter(milestone.type for milestone in milestones)
    # By name: whether it is only a bare type, which is delivered last, and the milestone.
    names = {each.type: (True, index) for index, each in enumerate(milestones) if counts[each.type] == 1}
    names |= {each.id or f"{each.type}@{index}": (False, index) for index, each in enumerate(milestones)}
    targets = []
    for entry, turn in enumerate(template.user_simulator_turns):
        if turn.after not in names:
            cause = f"`after: {turn.after or ''}` in user_simulator_turns[{entry}] names no single milestone"
            raise _refusal(template, cause, suggestion(turn.after or "", names))
        targets.append((*names[turn.after], entry))
    return [[entry for _, index, entry in sorted(targets) if index in group] for group in groups]


def _call(milestone: Milestone, template: Template, tools: dict[str, Json]) -> PlannedCall:
    if not milestone.tool:
        raise _refusal(template, "a tool_call names no tool", "Add `tool:`.")
    required = parameters_of(tools[milestone.tool]).get("required") if milestone.tool in tools else None
    names = [name for name in required if isinstance(name, str)] if isinstance(required, list) else []
    filled = [name for name in names if name in template.slots and name not in milestone.args]
    return PlannedCall(milestone.id, milestone.tool, milestone.args, filled)


def _refusal(template: Template, cause: str, mend: str) -> Error:
    return Error.at(template_place(template.template_id), cause, mend)


class Planned(Struct, frozen=True):
    traits: Ref[Traits]
    tasks: Ref[list[Task]]
    plan: Ref[Plan]


class ConversationPlans(Part[Planned], frozen=True):
    columns = {
        **dict.fromkeys(("task_id", "template_id", "turn_policy"), "string"),
        **dict.fromkeys(("num_user_turns", "num_tool_calls"), "int32"),
        **dict.fromkeys(("is_multi_turn", "has_user_confirmation", "has_slot_correction"), "bool"),
        "steps": "string",
    }

    def rows(self, work: Work, shard: Planned) -> Iterator[tuple[Task, Json]]:
        plan = work.get(shard.plan)
        row = msgspec.structs.asdict(work.get(shard.traits)) | {
            "num_user_turns": len(plan.user_turns),
            "has_slot_correction": any(turn.corrects for turn in plan.user_turns),
            "steps": canonical([_step(turn) for turn in plan.turns]),
        }
        return ((task, row | {"task_id": task.task_id}) for task in work.get(shard.tasks))


def _step(turn: Turn) -> Json:
    if isinstance(turn, TextTurn):
        return {"kind": "text", "milestone_type": turn.milestone_type}
    if isinstance(turn, Batch):
        return {"kind": "calls", "call_group": turn.call_group, "tools": [call.tool for call in turn.calls]}
    step: Json = {"kind": "user", "source": "first_turn" if turn.entry_index is None else "simulator"}
    return step | {"update_index": turn.entry_index} if turn.corrects else step
