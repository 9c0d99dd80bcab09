"""What each stage decided of a task, as its table has it."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

from msgspec import Struct

from bfcl.audit import tables
from bfcl.audit.releases import Publication
from rules.canonical import Json
from rules.publish.names import stage_file

INSTANCES = stage_file("task_instances.parquet")
SURFACES = stage_file("rendered_conversations.parquet")
REPLAYS = stage_file("replay_validated_tasks.parquet")
_SCAN = stage_file("held_out_scan.json")


class Drop(Struct, frozen=True):
    stage: str
    reason: str
    detail: str


@dataclass(frozen=True)
class Stage:
    name: str
    table: str
    facts: tuple[str, ...]  # The columns that say what it made of a task.
    flag: str | None = None  # The column that says whether the task went on.
    cause: Callable[[Json], tuple[str, str | None]] = lambda _: ("", None)  # The reason, and its detail.

    @property
    def file(self) -> str:
        return stage_file(f"{self.table}.parquet")

    def drop(self, row: Json) -> Drop | None:
        if self.flag is None or row[self.flag]:
            return None
        reason, detail = self.cause(row)
        return Drop(self.name, reason, detail or "")


def _failed_checks(row: Json) -> tuple[str, str]:
    failed = [each for each in json.loads(row["checks"]) if each["status"] == "failed"]
    return row["drop_reasons"][0], _listed((each["reason_code"], each["evidence"]) for each in failed)


def _not_selected(row: Json) -> tuple[str, str | None]:
    if row["balance_dimension"]:
        return row["drop_reason"], f"the mix by {row['balance_dimension']} had no room for it"
    detail = f"a duplicate of {row['representative_task_id']}" if row["is_duplicate"] else None
    return row["drop_reason"], detail


def _violations(row: Json) -> tuple[str, str]:
    violations = json.loads(row["guard_violations"])
    return violations[0]["guard"], _listed(each.values() for each in violations)


def _listed(findings: Iterable[Iterable[object]]) -> str:
    return "; ".join(": ".join(str(part) for part in finding if part) for finding in findings)


STAGES = (
    Stage("expand", "task_instances", ("template_id", "slots", "fixture_refs", "seed")),
    Stage("state_machine", "conversation_plans", ("turn_policy", "num_user_turns", "num_tool_calls")),
    Stage("render", "rendered_conversations", ("language", "source", "paraphrase_model", "guard_violations")),
    Stage(
        "expected_trace",
        "expected_traces",
        ("num_tool_calls",),
        "derived",
        lambda row: ("trace_not_derived", row["drop_reason"]),
    ),
    Stage(
        "schema_validation",
        "schema_validated_traces",
        (),
        "valid",
        lambda row: (row["reject_reason"], row["failures"]),
    ),
    Stage(
        "executable_replay",
        "replay_validated_tasks",
        ("num_tool_results",),
        "valid",
        lambda row: (row["reason"], row["detail"]),
    ),
    Stage(
        "surface_quality",
        "surface_validated_tasks",
        ("advisory_failures", "judge_error"),
        "accepted",
        _failed_checks,
    ),
    Stage(
        "dedup_balancing",
        "balanced_tasks",
        ("selection_rank", "duplicate_cluster_id"),
        "selected",
        _not_selected,
    ),
)
# `render` only notes a guard's violation. Unless a stage between acts on it, it takes effect at the end.
_GUARDS = Stage("final_output", "rendered_conversations", (), "accepted", _violations)


def rows_of_tasks(
    publication: Publication, task_ids: Collection[str], near: float = 0
) -> dict[str, dict[str, Json]]:
    """For each task, its row in each stage that saw it."""
    found: dict[str, dict[str, Json]] = {task_id: {} for task_id in task_ids}
    for stage in STAGES:
        if publication.has(stage.file):
            for task_id, row in tables.rows_of(publication, stage.file, task_ids, near).items():
                found[task_id][stage.name] = row
    return found


def drop_of(publication: Publication, task_id: str, rows: dict[str, Json]) -> Drop | None:
    drops = [stage.drop(rows[stage.name]) for stage in STAGES if stage.name in rows]
    drops += [_GUARDS.drop(rows["render"]), dict(_reserved(publication)).get(task_id)]
    return next(filter(None, drops), None)


def drops(publication: Publication) -> dict[str, Drop]:
    """By task: the first stage that refused it."""
    import pyarrow.compute as pc

    found: dict[str, Drop] = {}
    for stage in (*STAGES, _GUARDS):
        if stage.flag and publication.has(stage.file):
            for group in tables.groups(publication, stage.file):
                for row in group.filter(pc.invert(group[stage.flag])).to_pylist():
                    if row["task_id"] not in found and (drop := stage.drop(row)):
                        found[row["task_id"]] = drop
    return found | {task_id: drop for task_id, drop in _reserved(publication) if task_id not in found}


def _reserved(publication: Publication) -> Iterator[tuple[str, Drop]]:
    for each in publication.json(_SCAN, Json)["reserved_arguments"] if publication.has(_SCAN) else ():
        ids = ", ".join(each["matched_ids"])
        yield each["task_id"], Drop("final_output", "reserved_id_in_arguments", ids)
