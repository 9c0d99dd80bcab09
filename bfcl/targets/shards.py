"""Shards of tasks, and their way from wording to replay. The gate and generation both take it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from bfcl.targets.context import Build
from bfcl.targets.pack import oracle, prepared
from rules.generate.executable_replay import Replay, ReplayTasks
from rules.generate.expand import SHARD_SIZE, Expand, Space
from rules.generate.expected_trace import DeriveDependentTraces, DeriveTraces, Trace
from rules.generate.prepare import Compiled
from rules.generate.render import Render, Surface
from rules.generate.schema_validation import Failures, ValidateSchemas
from rules.generate.tasks import Task
from rules.grouping import grouped
from rules.publish.rows import Replayed
from rules.tables import Assemble, Part, Staged
from store.digests import Ref
from store.objects import File
from store.rule import Rule
from store.scheduler import Pending

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Shard:
    name: str
    part: str  # Shards of one part are interleaved in the tables. Parts follow in order of first mention.
    template: Compiled
    tasks: Ref[list[Task]]
    size: int
    surfaces: Ref[list[Surface]] | None = None  # Of paraphrases, which are not rendered.

    def staged(self, records: "Records[T]") -> Staged[T]:
        return Staged(self.template.traits, self.tasks, records[self])


Records = dict[Shard, Ref[list[T]]]  # What a stage made of each shard: one record a task.


def space_of(build: Build, template: Compiled, budget: int) -> Space:
    settings = build.settings
    return Space(
        template.origin, template.dimensions, budget, settings.seed, settings.task_generation.sampling
    )


def expand_templates(
    build: Build, stage: str, counts: list[tuple[Compiled, int]], budget: int
) -> list[Shard]:
    """Shards in table order: by category, then round, then template."""
    rules = {each.origin.template_id: Expand(space_of(build, each, budget), count) for each, count in counts}
    chunks = build.scheduler.map(stage, rules)
    rounds: dict[str, dict[int, list[Shard]]] = {each.category: {} for each in prepared(build).templates}
    for (template, count), name in zip(counts, rules, strict=True):
        for number, tasks in enumerate(chunks[name]):
            size = min(SHARD_SIZE, count - number * SHARD_SIZE)
            shard = Shard(
                name=f"{name}#{number}",
                part=f"{template.category}#{number}",
                template=template,
                tasks=tasks,
                size=size,
            )
            rounds[template.category].setdefault(number, []).append(shard)
    return [shard for category in rounds.values() for part in category.values() for shard in part]


@dataclass
class Pipeline:
    """Each stage's records by shard, made when first asked for. `stage` files every action under one."""

    build: Build
    shards: list[Shard]
    stage: str | None = None
    rechecked: Callable[[], Records[Surface]] = dict

    @cached_property
    def surfaces(self) -> Records[Surface]:
        plain = Pipeline(self.build, [shard for shard in self.shards if not shard.surfaces], self.stage)
        rendered = plain.each("render", lambda shard: Render(shard.template.wording, shard.tasks))
        return {shard: shard.surfaces or rendered[shard] for shard in self.shards}

    @cached_property
    def final_surfaces(self) -> Records[Surface]:
        """With the violations that only replay can show."""
        return self.surfaces | self.rechecked()

    @cached_property
    def traces(self) -> Records[Trace]:
        def rule(shard: Shard) -> DeriveTraces:
            inputs = shard.template.origin.template_id, shard.template.plan, shard.tasks
            if shard.template.is_dependent:
                return DeriveDependentTraces(*inputs, oracle(self.build))
            return DeriveTraces(*inputs)

        return self.each("expected_trace", rule)

    @cached_property
    def failures(self) -> Records[Failures]:
        pack, traces = prepared(self.build), self.traces
        return self.each(
            "schema_validation",
            lambda shard: ValidateSchemas(shard.staged(traces), pack.tools, pack.confirmation.parameter),
        )

    @cached_property
    def replays(self) -> Records[Replay]:
        traces, failures, spec = self.traces, self.failures, oracle(self.build)
        return self.each(
            "executable_replay", lambda shard: ReplayTasks(shard.staged(traces), failures[shard], spec)
        )

    def replayed(self, shard: Shard) -> Replayed:
        return Replayed(
            shard.template.traits,
            shard.tasks,
            self.final_surfaces[shard],
            self.traces[shard],
            self.replays[shard],
        )

    def each(self, stage: str, rule: Callable[[Shard], Rule[T]]) -> dict[Shard, T]:
        # The largest first, so that the cores finish together.
        shards = sorted(self.shards, key=lambda shard: -shard.size)
        results = self.build.scheduler.map(self.stage or stage, {shard.name: rule(shard) for shard in shards})
        return {shard: results[shard.name] for shard in self.shards}


def tabulate(
    build: Build, stage: str, shards: Iterable[Shard], part: Callable[[list[Shard]], Part[Any]]
) -> Pending[File]:
    """Start a table with the rows of these shards."""
    parts = grouped(shards, lambda shard: shard.part)
    made = build.scheduler.map(stage, {name: part(members) for name, members in parts.items()})
    return build.scheduler.start(stage, Assemble(list(made.values())))


def tabulate_records(
    build: Build, stage: str, records: Records[T], part: Callable[[list[Staged[T]]], Part[Any]]
) -> Pending[File]:
    """Start a table with a row for each of a stage's records."""
    return tabulate(build, stage, records, lambda members: part([each.staged(records) for each in members]))
