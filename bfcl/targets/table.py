"""Every target, in order."""

from collections.abc import Callable
from dataclasses import dataclass

from bfcl.targets import gate, profile, publication, selection, surface, tasks
from bfcl.targets.context import Build
from rules.config.blocks import Settings


@dataclass(frozen=True)
class Target:
    make: Callable[[Build], None]
    reads: tuple[str, ...]  # The targets whose outputs its actions take as inputs.
    task_table: str | None = None  # The file that lists the tasks that it saw.
    is_enabled: Callable[[Settings], bool] = lambda _: True


_REPLAYED = ("prepare", "expand", "render", "expected_trace", "executable_replay")

TARGETS = {
    "prepare": Target(gate.prepare, ()),
    "reference_profile": Target(profile.reference_profile, ()),
    "expand": Target(tasks.expand, ("prepare",), "stage_cache/task_instances.parquet"),
    "state_machine": Target(
        tasks.state_machine, ("prepare", "expand"), "stage_cache/conversation_plans.parquet"
    ),
    "render": Target(tasks.render, ("prepare", "expand"), "stage_cache/rendered_conversations.parquet"),
    "expected_trace": Target(
        tasks.expected_trace, ("prepare", "expand"), "stage_cache/expected_traces.parquet"
    ),
    "schema_validation": Target(
        tasks.schema_validation,
        ("prepare", "expand", "expected_trace"),
        "stage_cache/schema_validated_traces.parquet",
    ),
    "executable_replay": Target(
        tasks.executable_replay,
        ("prepare", "expand", "expected_trace", "schema_validation"),
        "stage_cache/replay_validated_tasks.parquet",
    ),
    "surface_quality": Target(
        surface.surface_quality,
        ("prepare", "expand", "render", "executable_replay"),
        "stage_cache/surface_validated_tasks.parquet",
        lambda settings: settings.surface_quality_validation.enabled,
    ),
    "dedup_balancing": Target(
        selection.dedup_balancing,
        (*_REPLAYED, "surface_quality"),
        "stage_cache/balanced_tasks.parquet",
        lambda settings: settings.balances,
    ),
    "final_output": Target(
        publication.final_output, (*_REPLAYED, "surface_quality", "dedup_balancing"), "benchmark.parquet"
    ),
}


def stages_through(target: str, settings: Settings) -> list[str]:
    """The enabled stages that building a target takes, itself included."""
    names = list(TARGETS)
    return [name for name in names[: names.index(target) + 1] if TARGETS[name].is_enabled(settings)]
