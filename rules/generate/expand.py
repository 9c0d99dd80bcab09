"""The `expand` stage: choosing each template's tasks."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Self

import msgspec

from rules.canonical import Json, canonical
from rules.config.blocks import Sampling
from rules.generate.pool import Axis, Binding, Pool, build_pool, combinations
from rules.generate.sources import Candidates
from rules.generate.stable import ranked
from rules.generate.tasks import Origin, Task, Traits, Update, identify, task_fields, template_place
from rules.tables import Part
from store.digests import Ref
from store.errors import Error
from store.rule import Rule, Work

SHARD_SIZE = 200
MAX_TASKS = 1_000_000  # In the pool of one template.
MAX_DIMENSIONS = 200  # Each is a level of recursion in the pool.
_JSON_COLUMNS = ("slots", "slots_initial", "slot_updates")


class Dimension(msgspec.Struct, frozen=True, omit_defaults=True):
    """A slot, or a correction of one by the simulator turn `entry_index`."""

    slot: str
    candidates: Ref[Candidates]
    entry_index: int | None = None
    bind_as: str | None = None
    followers: list[str] = []  # The slots that take their values from the same row.


class Space(msgspec.Struct, frozen=True):
    """What a template's tasks are drawn from: slots by name, then corrections in delivery order."""

    origin: Origin
    dimensions: list[Dimension]
    budget: int
    random_seed: int
    sampling: Sampling = "spread"


@dataclass(frozen=True)
class Bindings:
    space: Space
    candidates: list[Candidates]  # Of each dimension.

    @classmethod
    def read(cls, space: Space, work: Work) -> Self:
        return cls(space, [work.get(dimension.candidates) for dimension in space.dimensions])

    @cached_property
    def axes(self) -> list[Axis]:
        latest: dict[str, int] = {}
        axes: list[Axis] = []
        for dimension, found in zip(self.space.dimensions, self.candidates, strict=True):
            if not found.values:
                cause = f"every row of slot {dimension.slot} is held out"
                raise self._refusal(cause, "Add rows, or reserve fewer.")
            name = f"{dimension.slot}@{dimension.entry_index}"
            axes.append(Axis(name, found.values, found.refs, latest.get(dimension.slot)))
            latest[dimension.slot] = len(axes) - 1
        return axes

    def pool(self) -> Pool:
        space = self.space
        if len(space.dimensions) > MAX_DIMENSIONS:
            raise self._refusal(f"it has more than {MAX_DIMENSIONS} slots and corrections", "Split it up.")
        if min(space.budget, combinations(self.axes)) > MAX_TASKS:
            cause = f"its slots and the budget allow more than {MAX_TASKS:,} tasks"
            raise self._refusal(cause, "Lower task_generation.tasks_per_category.")
        pool = build_pool(self.axes, space.budget, space.origin.template_id, space.random_seed)
        if not pool.size:
            raise self._refusal("no correction changes a value", "Give the update another value to choose.")
        return pool

    def tasks(self, count: int) -> Iterator[Task]:
        seen = set()
        for index, binding in enumerate(self._chosen(count)):
            task = self._task(index, binding)
            if task.task_id in seen:
                cause = f"two tasks have the same values, {canonical(task.slots_initial):.200}"
                mend = "Remove the repeated rows or ids, or keep slots apart with filters."
                raise self._refusal(cause, mend)
            seen.add(task.task_id)
            yield task

    def _chosen(self, count: int) -> Iterator[Binding]:
        space, pool = self.space, self.pool()
        count = min(count, pool.size)
        # When every binding is taken there is nothing to rank, and the last few are the slowest to draw.
        if space.sampling == "stable" and count < combinations(self.axes):
            return islice(ranked(self.axes, space.origin.template_id, space.random_seed), count)
        return map(pool.binding, range(count))

    def _task(self, index: int, binding: Binding) -> Task:
        slots: Json = {}
        updates: dict[int, Update] = {}
        refs = set()
        for dimension, found, choice in zip(self.space.dimensions, self.candidates, binding, strict=True):
            values = slots
            if (entry := dimension.entry_index) is not None:
                update = updates.setdefault(entry, Update(entry, {}, {}))
                values = update.values
                if dimension.bind_as:
                    update.aliases[dimension.bind_as] = found.values[choice]
            values[dimension.slot] = found.values[choice]
            if found.refs:
                refs.add(found.refs[choice])
            if found.beside:
                values.update(zip(dimension.followers, found.beside[choice], strict=True))
        bound = slots, list(updates.values()), sorted(refs)
        task_id, seed = identify(self.space.origin, self.space.random_seed, *bound)
        return Task(task_id, seed, index % SHARD_SIZE, *bound)

    def _refusal(self, cause: str, mend: str) -> Error:
        return Error.at(template_place(self.space.origin.template_id), cause, mend)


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


class Measure(Rule[int], frozen=True):
    """The size of a template's pool."""

    space: Space

    is_cheap = True

    def run(self, work: Work) -> int:
        return Bindings.read(self.space, work).pool().size


class Expand(Rule[list[Ref[list[Task]]]], frozen=True):
    """The first tasks of a template's pool, in shards."""

    space: Space
    count: int

    is_cheap = True

    def run(self, work: Work) -> list[Ref[list[Task]]]:
        tasks = Bindings.read(self.space, work).tasks(self.count)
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
        **dict.fromkeys(_JSON_COLUMNS, "string"),
    }

    def rows(self, work: Work, shard: Expanded) -> Iterator[tuple[Task, Json]]:
        traits = work.get(shard.traits)
        for task in work.get(shard.tasks):
            row = {"base_task_id": task.task_id} | task_fields(traits, task)
            yield task, row | {name: canonical(row[name]) for name in _JSON_COLUMNS}
