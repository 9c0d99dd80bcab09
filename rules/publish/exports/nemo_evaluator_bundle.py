"""The `nemo_evaluator_bundle` export: a dataset to replay turn by turn, and the files that describe it."""

import re
from typing import Annotated, Any, Literal

import msgspec
import yaml
from msgspec import Meta, Raw, Struct

from rules.canonical import Json, json_file, sha256
from rules.publish.exports.census import Census
from rules.publish.exports.folders import Written, tree_hash, write_lines
from rules.publish.exports.projection import Projection
from rules.publish.exports.rows import VERSION, Message, Row
from rules.publish.names import PUBLISHED
from store.objects import File
from store.rule import Rule, Work

BUNDLE = "bundle.json"
DATASET = "dataset.jsonl"
SCHEMA = "dataset.schema.json"
METADATA = "metadata.json"
EVALUATOR = "evaluator.yaml"
PROMPTS = "system_prompts.json"

_VERSIONED = {"schema_version": VERSION}
_VERBATIM = (
    *("task_id", "success_assertions", "call_order", "call_order_prefix"),
    *("turn_policy", "category", "difficulty"),
)
_Index = Annotated[int, Meta(ge=0)]


class GoldCall(Struct, forbid_unknown_fields=True):
    turn_index: _Index
    call_group: _Index
    position_in_group: _Index
    function_name: str
    arguments: dict[str, Any]


class ReplayStep(Struct, forbid_unknown_fields=True):
    """A user turn, and what the gold conversation does before the next one."""

    user_turn_index: _Index
    user_message: Message
    reference_assistant_messages: list[Message]
    tool_results: list[Message]
    expected_call_indexes: list[_Index]


class Record(Struct, forbid_unknown_fields=True):
    """One task. Only `seed_messages` and `tools` are a model's input."""

    task_id: str
    tools: list[dict[str, Any]]
    expected_tool_calls: list[GoldCall]
    call_order: Literal["strict", "any", "prefix"]
    turn_policy: str
    reference_trace: list[Message]
    seed_messages: list[Message]
    replay_steps: list[ReplayStep]
    schema_version: Literal["1.0"] = "1.0"
    success_assertions: list[str] = []
    call_order_prefix: _Index | None = None
    category: str | None = None
    difficulty: str | None = None


class NemoEvaluatorBundle(Rule[Written], frozen=True):
    projection: Projection

    libraries = ("pyyaml",)

    def run(self, work: Work) -> Written:
        census = self.projection.census
        dataset = write_lines(work.objects, map(_record, self.projection.rows(work)))
        descriptors = {
            BUNDLE: json_file(_bundle(self.projection, dataset)),
            SCHEMA: json_file(_schema()),
            METADATA: json_file(_metadata(self.projection)),
            EVALUATOR: yaml.safe_dump(_evaluator(census), allow_unicode=True, width=1 << 30).encode(),
            PROMPTS: json_file(census.system_prompts),
        }
        files = {name: work.objects.put_file(data) for name, data in descriptors.items()}
        return Written(files | {DATASET: dataset}, census.counts["rows"])


def task_name(pack_id: str) -> str:
    """A name that a harness accepts. Ids that had to be changed stay distinct."""
    lowered = pack_id.strip().lower()
    name = re.sub(r"[^a-z0-9_.-]+", "_", lowered).rstrip("_").lstrip("_.-")
    return name if name == lowered else f"{name or 'pack'}-{sha256(pack_id.strip())[:12]}"


def _record(row: Row) -> Json:
    steps = [
        ReplayStep(
            number,
            turn.user,
            [message for message in turn.replies if message.role == "assistant"],
            [message for message in turn.replies if message.role == "tool"],
            turn.calls,
        )
        for number, turn in enumerate(row.turns())
    ]
    return row.columns(_VERBATIM) | {
        "schema_version": VERSION,
        "tools": Raw(row.tools),
        "expected_tool_calls": [call.decoded() for call in row.expected_tool_calls],
        "reference_trace": row.messages,
        "seed_messages": [*row.preamble(), steps[0].user_message],
        "replay_steps": steps,
    }


def _schema() -> Json:
    _, definitions = msgspec.json.schema_components([Record])
    return {**definitions.pop("Record"), "$defs": definitions}


def _scoring(census: Census) -> Json:
    return {
        "metrics": [
            "tool_selection",
            "arguments",
            *(["call_ordering"] if census.counts["multi_call_rows"] else []),
        ],
        "argument_match": "canonical_json_exact",
        "call_order_policies": census.distinct("call_order"),
    }


def _origin(census: Census) -> Json:
    return _VERSIONED | {key: census.sole(key) for key in ("pack_id", "pack_version", "expt_name")}


def _bundle(projection: Projection, dataset: File) -> Json:
    census = projection.census
    return _VERSIONED | {
        "task_name": task_name(census.sole("pack_id")),
        "dataset_file": DATASET,
        "dataset_schema_file": SCHEMA,
        "metadata_file": METADATA,
        "evaluator_config_file": EVALUATOR,
        "system_prompt_file": PROMPTS,
        "record_count": dataset.rows,
        "dataset_content_hash": tree_hash({DATASET: dataset.sha256}),
        "scoring": _VERSIONED | _scoring(census),
        "source": _origin(census)
        | {"benchmark_file": PUBLISHED, "benchmark_content_hash": projection.benchmark_hash},
    }


def _metadata(projection: Projection) -> Json:
    census, counts = projection.census, projection.census.counts
    totals = ("expected_tool_calls", "tasks_without_expected_calls", "tasks_with_assertions")
    return _VERSIONED | {
        "task_name": task_name(census.sole("pack_id")),
        "records": counts["rows"],
        "categories": census.distinct("category"),
        "difficulties": census.distinct("difficulty"),
        "counts": {name: counts[name] for name in totals},
        "projection": _origin(census)
        | {
            "source": {"file": PUBLISHED, "content_hash": projection.benchmark_hash, "rows": counts["rows"]},
            "tier": census.sole("tier"),
            "gold_eligible": census.is_gold_eligible,
            "system_prompt_ids": sorted(census.system_prompts),
            "languages": census.distinct("language"),
            "turn_policies": census.distinct("turn_policy"),
            "paraphrase_models": census.distinct("paraphrase_model_canonical"),
            "tools_exposed": census.distinct("tools_exposed"),
            "multi_turn_rows": counts["multi_turn_rows"],
            "parallel_call_rows": counts["parallel_call_rows"],
        },
    }


def _evaluator(census: Census) -> Json:
    return _VERSIONED | {
        "kind": "nemotron_byob_function_calling_input",
        "execution": {
            "direct_launcher_config": False,
            "requires_registered_environment": True,
            "requires_tool_resource_service": True,
        },
        "task": {
            "name": task_name(census.sole("pack_id")),
            "type": "function_calling",
            "dataset": DATASET,
            "dataset_schema": SCHEMA,
        },
        "prompt": {
            "source": "seed_messages",
            "system_prompts": PROMPTS,
            "reference_trace": "reference_trace",
            "reference_trace_is_model_input": False,
        },
        "interaction": {
            "type": "incremental_tool_replay",
            "steps_field": "replay_steps",
            "release_next_user_after_current_step": True,
            "release_tool_results_after_expected_call_match": True,
        },
        "scoring": _scoring(census)
        | {"call_order_field": "call_order", "call_order_prefix_field": "call_order_prefix"},
        "reporting": {
            "group_by": ["turn_policy", "category", "difficulty"],
            "languages": census.distinct("language"),
        },
    }
