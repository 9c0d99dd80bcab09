"""`eval_task_results.parquet`: one row an episode."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import msgspec
import pyarrow as pa

from rules.canonical import Json
from rules.evaluate.transcripts import Transcript, failure_reason
from rules.tables import Columns, arrow_schema, write_table
from store.objects import File, Objects

_BATCH = 512
_GATE_FLAGS = {
    "schema_valid": "schema_valid",
    "tool_name_correct": "tool_selection",
    "arguments_correct": "arguments",
    "call_group_correct": "call_grouping",
    "call_order_correct": "call_ordering",
    "required_subset_correct": "tool_selection",
    "execution_success": "oracle_execution",
    "assertions_passed": "assertions",
}
_METRIC_FLAGS = {  # In executable mode these say that the metric is full.
    "tool_name_correct": "tool_name_accuracy",
    "arguments_correct": "argument_accuracy",
    "milestones_correct": "milestone_accuracy",
    "final_answer_passed": "final_answer_success_rate",
}
_COLUMNS: Columns = {
    **dict.fromkeys(("candidate_alias", "candidate_canonical_id", "task_id"), "string"),
    **dict.fromkeys(("mode", "episode_status"), "string"),
    **dict.fromkeys(("schema_valid", "tool_name_correct", "arguments_correct", "call_group_correct"), "bool"),
    **dict.fromkeys(("call_order_correct", "required_subset_correct", "milestones_correct"), "bool"),
    **dict.fromkeys(("execution_success", "assertions_passed", "final_answer_passed"), "bool"),
    **dict.fromkeys(("non_candidate_stop", "task_success"), "bool"),
    "failure_codes": ["string"],
    "failure_records": [dict.fromkeys(("layer", "code", "attribution", "subject"), "string")],
    **dict.fromkeys(("protocol", "template_id", "category", "difficulty", "turn_policy"), "string"),
    **dict.fromkeys(("failure_reason", "failure_detail"), "string"),
    "expected": ["string"],
    "actual": ["string"],
    **dict.fromkeys(("trial", "extra_calls"), "int32"),
    **dict.fromkeys(("prompt_tokens", "completion_tokens"), "int64"),
    "latency_s": "double",
}


def write_results(objects: Objects, transcripts: Iterable[Transcript], canonical_ids: dict[str, str]) -> File:
    schema = arrow_schema(_COLUMNS)
    rows = (_row(transcript, canonical_ids[transcript.candidate]) for transcript in transcripts)
    batches: Iterator[list[Json]] = iter(lambda: list(islice(rows, _BATCH)), [])
    return write_table(objects, schema, (pa.Table.from_pylist(batch, schema) for batch in batches))


def _row(transcript: Transcript, canonical_id: str) -> Json:
    episode, score, mismatch = transcript.episode, transcript.score, transcript.mismatch
    flags = {column: score.gates.get(gate) for column, gate in _GATE_FLAGS.items()}
    for column, metric in _METRIC_FLAGS.items():
        if ratio := score.ratios.get(metric):
            flags[column] = None if isinstance(ratio, str) else ratio[0] == ratio[1]
    return {
        **msgspec.structs.asdict(transcript.task),
        **flags,
        "candidate_alias": transcript.candidate,
        "candidate_canonical_id": canonical_id,
        "mode": episode.mode,
        "episode_status": episode.status,
        "non_candidate_stop": score.success is None,
        "task_success": score.success,
        "failure_codes": [each.code for each in score.failures if each.layer != "episode"],
        "failure_records": msgspec.to_builtins(score.failures),
        "protocol": transcript.protocol,
        "failure_reason": None if score.success else failure_reason(transcript),
        "failure_detail": episode.stop and episode.stop.detail,
        "expected": mismatch and mismatch.expected,
        "actual": mismatch and mismatch.actual,
        "trial": transcript.trial,
        "extra_calls": episode.extra_calls,
        "prompt_tokens": _total(turn.prompt_tokens for turn in episode.turns),
        "completion_tokens": _total(turn.completion_tokens for turn in episode.turns),
        "latency_s": _total(turn.latency_s for turn in episode.turns),
    }


def _total(counts: Iterable[Any]) -> Any:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None
