"""The `expand` stage: choosing each template's tasks."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import msgspec

from rules.canonical import Json, canonical
from rules.generate.pool import Axis, Pool, build_pool
from rules.generate.sources import Candidates
from rules.generate.tasks import Origin, Task, Traits, Update, identify, task_fields, template_place
from rules.tables import Part
from store.digests import Ref
from store.errors import Error
from store.rule import Rule, Work

SHARD_SIZE = 200


class Dimension(msgspec.Struct, frozen=True, omit_defaults=True):
    """A slot, or a correction of one by the simulator turn `entry_index`."""

    slot: str
    candidates: Ref[Candidates]
    entry_index: int | None = None
    bind_as: str | None = None


class Space(msgspec.Struct, frozen=True):
    """What a template's tasks are drawn from: slots by name, then corrections in delivery order."""

    origin: Origin
    dimensions: list[Dimension]
    budget: int
    random_seed: int


@dataclass(frozen=True)
class Bindings:
    space: Space
    candidates: list[Candidates]  # Of each dimension.

    def pool(self) -> Pool:
        where = template_place(self.space.origin.template_id)
        latest: dict[str, int] = {}
        axes = []
        for position, (dimension, found) in enumerate(
            zip(self.space.dimensions, self.candidates, strict=True)
        ):
            if not found.values:
                raise Error.at(
                    where, f"every row of slot {dimension.slot} is held out", "Add rows, or reserve fewer."
                )
            axes.append(Axis(found.values, latest.get(dimension.slot)))
            latest[dimension.slot] = position
        pool = build_pool(axes, self.space.budget, self.space.origin.template_id, self.space.random_seed)
        if not pool.size:
            raise Error.at(where, "no correction changes a value", "Give the update another value to choose.")
        return pool

    def tasks(self, count: int) -> Iterator[Task]:
        pool, seen = self.pool(), set()
        for index in range(min(count, pool.size)):
            task = self._task(index, pool.binding(index))
            if task.task_id in seen:
                where = template_place(self.space.origin.template_id)
                cause = f"two tasks have the same values, {canonical(task.slots_initial):.200}"
                raise Error.at(
                    where, cause, "Remove the repeated rows or ids, or keep slots apart with filters."
                )
            seen.add(task.task_id)
            yield task

    def _task(self, index: int, binding: tuple[int, ...]) -> Task:
        slots: Json = {}
        updates: dict[int, Update] = {}
        refs = set()
        for dimension, found, choice in zip(self.space.dimensions, self.candidates, binding, strict=True):
            value = found.values[choice]
            if found.refs:
                refs.add(found.refs[choice])
            if dimension.entry_index is None:
                slots[dimension.slot] = value
                continue
            update = updates.setdefault(dimension.entry_index, Update(dimension.entry_index, {}, {}))
            update.values[dimension.slot] = value
            if dimension.bind_as:
                update.aliases[dimension.bind_as] = value
        bound = slots, list(updates.values()), sorted(refs)
        task_id, seed = identify(self.space.origin, self.space.random_seed, *bound)
        return Task(task_id, seed, index % SHARD_SIZE, *bound)


def shares(sizes: list[int], budget: int) -> list[int]:
    """How many tasks each pool gives when they take turns until the budget is spent."""
    level, left = 0, budget
    for rank, size in enumerate(sorted(sizes)):
        rise = min(size - level, left // (len(sizes) - rank))
        level, left = level + rise, left - rise * (len(sizes) - rank)
        if level < size:
            break
    one_more = set([index for index, size in enumerate(sizes) if size > level][:left])
    return [min(size, level) + (index in one_more) for index, size in enumerate(sizes)]


def _bindings(space: Space, work: Work) -> Bindings:
    return Bindings(space, [work.get(dimension.candidates) for dimension in space.dimensions])


class Measure(Rule[int], frozen=True):
    """The size of a template's pool."""

    space: Space

    is_cheap = True

    def run(self, work: Work) -> int:
        return _bindings(self.space, work).pool().size


class Expand(Rule[list[Ref[list[Task]]]], frozen=True):
    """The first tasks of a template's pool, in shards."""

    space: Space
    count: int

    is_cheap = True

    def run(self, work: Work) -> list[Ref[list[Task]]]:
        tasks = _bindings(self.space, work).tasks(self.count)
        return [work.put(shard) for shard in iter(lambda: list(islice(tasks, SHARD_SIZE)), [])]


class Expanded(msgspec.Struct, frozen=True):
    traits: Ref[Traits]
    tasks: Ref[list[Task]]


class TaskInstances(Part[Expanded], frozen=True):
    columns = {
        **dict.fromkeys(("task_id", "base_task_id", "template_id", "pack_id", "pack_version"), "string"),
        **dict.fromkeys(("intent", "category", "difficulty", "turn_policy", "call_order"), "string"),
        "call_order_prefix": "int32",
        "variant_index": "int32",
        "seed": "uint64",
        "mutates": "bool",
        "required_tools": ["string"],
        "tools_present": ["string"],
        "success_assertions": ["string"],
        "edge_signatures": ["string"],
        "fixture_refs": ["string"],
        **dict.fromkeys(("slots", "slots_initial", "slot_updates"), "string"),
    }

    def rows(self, work: Work, shard: Expanded) -> Iterator[tuple[Task, Json]]:
        traits = work.get(shard.traits)
        for task in work.get(shard.tasks):
            row = {"base_task_id": task.task_id} | task_fields(traits, task)
            yield (
                task,
                row | {name: canonical(row[name]) for name in ("slots", "slots_initial", "slot_updates")},
            )
