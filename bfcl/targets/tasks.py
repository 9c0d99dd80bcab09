"""The stages from `expand` to `executable_replay`."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from bfcl.targets.context import Build, node
from bfcl.targets.pack import prepared, voice
from bfcl.targets.shards import (
    Pipeline,
    Records,
    Shard,
    expand_templates,
    space_of,
    tabulate,
    tabulate_records,
)
from bfcl.targets.variants import Paraphrases
from rules.canonical import Json
from rules.generate.executable_replay import ReplayValidatedTasks
from rules.generate.expand import Expanded, Measure, TaskInstances, shares
from rules.generate.expected_trace import ExpectedTraces
from rules.generate.paraphrase import Variants
from rules.generate.prepare import Compiled
from rules.generate.render import RenderedConversations, Surface
from rules.generate.schema_validation import SchemaValidatedTraces
from rules.generate.state_machine import ConversationPlans, Planned
from rules.grouping import grouped
from rules.publish.held_out_reports import bindings_report
from rules.publish.names import stage_file
from rules.tables import Part, Staged
from store.errors import Problem, refuse

T = TypeVar("T")


@node
def shards(build: Build) -> list[Shard]:
    budget, templates = build.settings.task_generation.budget, prepared(build).templates
    measures = {
        each.origin.template_id: Measure(space_of(build, each, budget))
        for each in templates
        if not each.is_reserved
    }
    sizes = build.scheduler.map("expand", measures)
    categories = grouped(templates, lambda template: template.category)
    counts: list[tuple[Compiled, int]] = []
    problems: list[Problem] = []
    for category, members in categories.items():
        usable = [each for each in members if not each.is_reserved]
        taken = shares([sizes[each.origin.template_id] for each in usable], budget)
        counts += zip(usable, taken, strict=True)
        if sum(taken) < budget:
            build.funnel.shortfalls[category] = sum(taken), budget
            problems += _starved(category, members, sum(taken), budget)
    refuse(problems)
    build.funnel.steps["expanded"] = sum(count for _, count in counts)
    return expand_templates(build, "expand", counts, budget)


def _starved(category: str, members: list[Compiled], taken: int, budget: int) -> Iterator[Problem]:
    if any(each.is_reserved or each.loses_rows for each in members):
        cause = f"leaves the category {category} {taken} tasks, and its budget is {budget}"
        lower = f"lower task_generation.tasks_per_category to {taken}" if taken else "add a template to it"
        yield Problem("held_out", cause, f"Hold less out, add rows, or {lower}.")


@node
def originals(build: Build) -> Pipeline:
    return Pipeline(build, shards(build))


@node
def paraphrases(build: Build) -> Paraphrases:
    return Paraphrases(build, originals(build))


@node
def pipeline(build: Build) -> Pipeline:
    """Originals, then variants."""
    return Pipeline(
        build,
        [*shards(build), *paraphrases(build).shards],
        rechecked=lambda: {shard: made.surfaces for shard, made in _checked_variants(build).items()},
    )


@node
def _checked_variants(build: Build) -> dict[Shard, Variants]:
    return paraphrases(build).after_replay(pipeline(build))


@node
def held_out_bindings(build: Build) -> Json | None:
    pack, expanded = prepared(build), sum(shard.size for shard in shards(build))
    if pack.held_out is None:
        return None
    return bindings_report(
        build.objects.get(pack.held_out), pack.blocked_fixture_refs, pack.bind_attempts, expanded
    )


def expand(build: Build) -> None:
    _list_tasks(build, "expand", shards(build))
    if bindings := held_out_bindings(build):
        build.emit("expand", {stage_file("held_out_bindings.json"): build.report(bindings)})


def state_machine(build: Build) -> None:
    _list_plans(build, "state_machine", shards(build))


def render(build: Build) -> None:
    _list_surfaces(build, "render", pipeline(build).surfaces)
    paraphrases(build).report("render", {})
    if paraphrases(build).shards:  # Every stage table has a row for every task.
        _list_tasks(build, "render", pipeline(build).shards)
        _list_plans(build, "render", pipeline(build).shards)


def expected_trace(build: Build) -> None:
    _list_records(build, "expected_trace", "expected_traces.parquet", pipeline(build).traces, ExpectedTraces)


def schema_validation(build: Build) -> None:
    stage, failures = "schema_validation", pipeline(build).failures
    _list_records(build, stage, "schema_validated_traces.parquet", failures, SchemaValidatedTraces)


def executable_replay(build: Build) -> None:
    stage, made = "executable_replay", pipeline(build)
    _list_records(build, stage, "replay_validated_tasks.parquet", made.replays, ReplayValidatedTasks)
    if made.final_surfaces != made.surfaces:
        _list_surfaces(build, stage, made.final_surfaces)
        paraphrases(build).report(stage, _checked_variants(build))


def _list_tasks(build: Build, stage: str, listed: list[Shard]) -> None:
    def part(members: list[Shard]) -> TaskInstances:
        return TaskInstances([Expanded(each.template.traits, each.tasks) for each in members])

    build.emit(stage, {stage_file("task_instances.parquet"): tabulate(build, stage, listed, part)})


def _list_plans(build: Build, stage: str, listed: list[Shard]) -> None:
    def part(members: list[Shard]) -> ConversationPlans:
        return ConversationPlans(
            [Planned(each.template.traits, each.tasks, each.template.plan) for each in members]
        )

    build.emit(stage, {stage_file("conversation_plans.parquet"): tabulate(build, stage, listed, part)})


def _list_surfaces(build: Build, stage: str, surfaces: Records[Surface]) -> None:
    def part(staged: list[Staged[Surface]]) -> RenderedConversations:
        return RenderedConversations(staged, voice(build).language, voice(build).system_prompt_id)

    _list_records(build, stage, "rendered_conversations.parquet", surfaces, part)


def _list_records(
    build: Build, stage: str, name: str, records: Records[T], part: Callable[[list[Staged[T]]], Part[Any]]
) -> None:
    build.emit(stage, {stage_file(name): tabulate_records(build, stage, records, part)})
