"""The `bfcl_json` export: questions and answers in the layout of Berkeley's multi-turn files."""

import json
from functools import lru_cache

from msgspec import Raw

from rules.canonical import Json, canonical
from rules.pack.tools import tool_place
from rules.publish.exports.folders import Written, write_in_step
from rules.publish.exports.projection import Projection
from rules.publish.exports.python_calls import ground_truth, is_python_name
from rules.publish.exports.rows import VERSION, Row
from store.errors import FAILURE, Problem, refuse
from store.rule import Rule, Work

QUESTIONS = "BFCL_v4_multi_turn.jsonl"
ANSWERS = f"possible_answer/{QUESTIONS}"

_VERBATIM = ("messages", "success_assertions", "call_order", "call_order_prefix")
_METADATA = tuple(
    name
    for name in Row.__struct_fields__
    if name not in (*_VERBATIM, "task_id", "tools", "expected_tool_calls", "metadata")
)


class BfclJson(Rule[Written], frozen=True):
    projection: Projection

    def run(self, work: Work) -> Written:
        cause = "its name cannot be spelled as a Python call"
        mend = "Rename it, or turn exports.bfcl_json off."
        called = self.projection.census.distinct("tools_called")
        unspellable = [name for name in called if not all(map(is_python_name, name.split(".")))]
        refuse((Problem(tool_place(name), cause, mend) for name in unspellable), FAILURE)
        records = ((_record(row), _answer(row)) for row in self.projection.rows(work))
        questions, answers = write_in_step(work.objects, 2, records)
        return Written({QUESTIONS: questions, ANSWERS: answers}, self.projection.census.counts["rows"])


def question(row: Row) -> list[list[Json]]:
    turns = [[message] for message in row.messages if message.role == "user"]
    turns[0][:0] = row.preamble()
    return [[{"role": message.role, "content": message.content} for message in turn] for turn in turns]


def _record(row: Row) -> Json:
    tools, functions = _tools(row.tools)
    extension = row.columns(_VERBATIM) | {
        "schema_version": VERSION,
        "upstream_schema_version": "BFCL_v4_multi_turn",
        "tools": tools,
        "expected_tool_calls": [call.decoded() for call in row.expected_tool_calls],
        "call_groups": _call_groups(row),
        "metadata": row.columns(_METADATA) | {"surface": Raw(row.metadata)},
    }
    return {"id": row.task_id, "question": question(row), "function": functions, "x-nemotron": extension}


def _answer(row: Row) -> Json:
    return {"id": row.task_id, "ground_truth": ground_truth(row)}


def _call_groups(row: Row) -> list[Json]:
    groups: dict[int, Json] = {}
    for number, turn in enumerate(row.turns()):
        for index in turn.calls:
            call = row.expected_tool_calls[index]
            place = {"turn_index": call.turn_index, "call_group": call.call_group, "user_turn_index": number}
            group = groups.setdefault(call.turn_index, place | {"calls": []})
            group["calls"].append(index)
            group["is_parallel"] = len(group["calls"]) > 1
    return list(groups.values())


@lru_cache(256)
def _tools(text: str) -> tuple[Raw, Raw]:
    return Raw(text), Raw(canonical([tool["function"] for tool in json.loads(text)]))
