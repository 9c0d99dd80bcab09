"""`bfcl lint` over the graph. It looks at the tasks that a build makes, and shares their replays."""

from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from bfcl.targets import gate
from bfcl.targets.context import Build
from bfcl.targets.pack import oracle, prepared, voice
from bfcl.targets.shards import Pipeline, Shard, space_of
from bfcl.targets.tasks import shards
from rules.lint.capacity import Capacity, MeasureCapacity
from rules.lint.contents import InspectContents
from rules.lint.failing_tasks import FindDrops, FindRejectedCalls
from rules.lint.findings import Finding, merged
from rules.lint.interruptions import FindInterruptions
from rules.lint.null_slots import FindNullSlots
from rules.lint.unknowable_arguments import FindUnknowableArguments
from rules.lint.weak_assertions import FindWeakAssertions
from store.errors import Error
from store.rule import Rule

STAGE = "lint"


class Linted(Struct, frozen=True):
    findings: list[Finding]
    categories: list[Capacity]
    unused_policies: list[str]


def lint(build: Build) -> Linted:
    scheduler = build.scheduler
    contents = scheduler.run(STAGE, InspectContents(build.request.pack))
    try:
        gate.prepare(build)
        checks = [scheduler.start(STAGE, rule, shard.name) for shard, rule in _checks(build)]
        findings = merged(each for found in scheduler.gather(checks) for each in found)
    except Error as error:
        # An id that clashes is often why a pack cannot be built.
        clashes = [
            each for each in contents.findings if each.code in ("repeated_primary_key", "absent_id_exists")
        ]
        raise Error(*clashes, *error.problems, status=error.status) from None
    order = {each.origin.template_id: number for number, each in enumerate(prepared(build).templates)}
    findings.sort(key=lambda each: order[each.template_id or ""])
    categories = _capacities(build)
    shortfalls = [finding for each in categories for finding in each.findings()]
    return Linted([*findings, *contents.findings, *shortfalls], categories, contents.unused_policies)


def _checks(build: Build) -> Iterator[tuple[Shard, Rule[list[Finding]]]]:
    made, tools, seen = Pipeline(build, shards(build)), prepared(build).tools, set()
    for shard in made.shards:
        template, traces, replays = shard.template, shard.staged(made.traces), made.replays[shard]
        tied = [
            name for each in template.dimensions if each.followers for name in (each.slot, *each.followers)
        ]
        yield shard, FindUnknowableArguments(traces, made.surfaces[shard], replays, tools, voice(build), tied)
        yield shard, FindRejectedCalls(traces, replays, oracle(build))
        yield shard, FindDrops(shard.staged(made.surfaces), replays)
        yield shard, FindNullSlots(shard.staged(made.surfaces))
        if template.origin not in seen:  # These look at a template once, through its first shard.
            seen.add(template.origin)
            yield shard, FindInterruptions(template.origin.template_id, template.plan)
            yield shard, FindWeakAssertions(traces, replays, template.plan, tools, oracle(build))


def _capacities(build: Build) -> list[Capacity]:
    budget = build.settings.task_generation.budget
    templates = {each.origin.template_id: each for each in prepared(build).templates if not each.is_reserved}
    rules = {name: MeasureCapacity(space_of(build, each, budget)) for name, each in templates.items()}
    room: Counter[str] = Counter()
    for name, capacity in build.scheduler.map(STAGE, rules).items():
        room[templates[name].category] += capacity
    return [Capacity(category, capacity, budget) for category, capacity in room.items()]
