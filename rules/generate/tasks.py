"""Tasks, and what the tasks of one template have in common."""

import hashlib
from typing import Any

import msgspec
from msgspec import Struct

from rules.canonical import Json, canonical
from rules.pack.formats import CallOrder, TurnPolicy


def template_place(template_id: str) -> str:
    """Where a template's problem is. Rules know no lines, so the build turns this into one."""
    return f"template {template_id}"


class Origin(Struct, frozen=True):
    """The part of a task's identity that its template gives."""

    pack_id: str
    pack_version: str
    template_id: str


class Traits(Origin, frozen=True):
    """A template without its wording, slots and calls."""

    intent: str | None
    category: str | None
    difficulty: str | None
    turn_policy: TurnPolicy
    call_order: CallOrder
    call_order_prefix: int | None
    mutates: bool
    required_tools: list[str]
    tools_present: list[str]
    success_assertions: list[str]
    edge_signatures: list[str]
    is_multi_turn: bool
    num_tool_calls: int
    has_user_confirmation: bool
    confirmed_call_turns: list[int]


class Update(Struct, frozen=True):
    """The corrections of one simulator turn."""

    entry_index: int
    values: Json
    aliases: Json


class Task(Struct, frozen=True, array_like=True):
    task_id: str
    seed: int
    position: int  # In its shard. The templates of a category take turns by this.
    slots_initial: Json
    slot_updates: list[Update]  # In delivery order.
    fixture_refs: list[str]
    variant_index: int = 0
    base_task_id: str | None = None

    @property
    def slots(self) -> Json:
        """The final values."""
        return self.slots_initial | {
            name: value for each in self.slot_updates for name, value in each.values.items()
        }

    def update(self, entry_index: int | None) -> Update | None:
        return next((update for update in self.slot_updates if update.entry_index == entry_index), None)

    def corrections(self, slot: str) -> list[Any]:
        return [update.values[slot] for update in self.slot_updates if slot in update.values]


def identify(
    origin: Origin,
    random_seed: int,
    slots: Json,
    updates: list[Update],
    refs: list[str],
    variant_index: int = 0,
) -> tuple[str, int]:
    """A task's id and seed."""
    corrections = {
        f"{name}@correction{each.entry_index}": value
        for each in updates
        for name, value in each.values.items()
    }
    identity = {
        "pack_id": origin.pack_id,
        "pack_version": origin.pack_version,
        "template_id": origin.template_id,
        "fixture_refs": refs,
        "slot_bindings": slots | corrections,
        "variant_index": variant_index,
    }
    name = hashlib.sha256(canonical(identity).encode()).hexdigest()[:16]
    seed = hashlib.sha256(canonical(identity | {"global_seed": random_seed}).encode()).digest()[:8]
    return f"{origin.pack_id}__{origin.template_id}__{name}", int.from_bytes(seed, "big")


def task_fields(traits: Traits, task: Task) -> Json:
    """A task as assertions receive it."""
    fields = msgspec.structs.asdict(traits) | {
        "task_id": task.task_id,
        "seed": task.seed,
        "variant_index": task.variant_index,
        "fixture_refs": task.fixture_refs,
        "slots": task.slots,
        "slots_initial": task.slots_initial,
        "slot_updates": msgspec.to_builtins(task.slot_updates),
    }
    return fields | {"base_task_id": task.base_task_id} if task.base_task_id else fields
