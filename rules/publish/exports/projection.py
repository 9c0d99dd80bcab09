"""The one reading of `benchmark.parquet` that every export derives from, a row group at a time."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from rules.canonical import canonical, content_hash
from rules.publish.exports.rows import Row
from rules.publish.names import PUBLISHED
from store.digests import Ref
from store.errors import FAILURE, Problem, refuse
from store.objects import File
from store.rule import Rule, Work

FAULT_MEND = "This is a fault in bfcl: please report it."

_BATCH = 256
_UNIFORM = ("pack_id", "pack_version", "tier", "expt_name")
_COUNTED = (
    *("pack_id", "pack_version", "tier", "category", "difficulty", "turn_policy", "call_order"),
    *("template_id", "paraphrase_model_canonical"),
)

_quoted = lru_cache(1024)(canonical)


class Slice(Struct, frozen=True):
    """Rows without their tools, which are most of a row's bytes and are kept once each."""

    toolsets: list[str]
    bare_rows: list[tuple[int, Row]]

    def rows(self) -> Iterator[Row]:
        return (msgspec.structs.replace(row, tools=self.toolsets[index]) for index, row in self.bare_rows)


class Census(Struct, frozen=True):
    """What descriptors and cards say of all the rows."""

    facets: dict[str, dict[str, int]]  # By column or metadata key: how many rows have each value.
    counts: dict[str, int]
    system_prompts: dict[str, str]

    @property
    def is_gold_eligible(self) -> bool:
        return self.counts["gold_eligible_rows"] == self.counts["rows"]

    def distinct(self, facet: str) -> list[str]:
        return sorted(self.facets.get(facet, ()))

    def sole(self, facet: str) -> str:
        return self.distinct(facet)[0]

    @classmethod
    def of(cls, rows: Iterable[Row]) -> "Census":
        facets, counts, prompts = defaultdict[str, Counter[str]](Counter), Counter[str](), {}
        for row in rows:
            for facet, value in (row.columns(_COUNTED) | _origin(row.metadata)).items():
                if value:
                    facets[facet][value] += 1
            facets["tools_exposed"].update(row.tools_present)
            facets["tools_called"].update({call.function_name for call in row.expected_tool_calls})
            counts["rows"] += 1
            counts["gold_eligible_rows"] += row.gold_eligible
            counts["expected_tool_calls"] += row.num_tool_calls
            counts["tasks_without_expected_calls"] += row.num_tool_calls == 0
            counts["tasks_with_assertions"] += bool(row.success_assertions)
            counts["multi_call_rows"] += row.num_tool_calls > 1
            counts["multi_turn_rows"] += row.is_multi_turn
            counts["parallel_call_rows"] += any(call.position_in_group for call in row.expected_tool_calls)
            prompts[row.system_prompt_id] = row.messages[0].content or ""
        return cls(dict(facets), counts, prompts)

    @classmethod
    def total(cls, parts: Iterable["Census"]) -> "Census":
        facets, counts, prompts = defaultdict[str, Counter[str]](Counter), Counter[str](), dict[str, str]()
        for part in parts:
            for facet, values in part.facets.items():
                facets[facet].update(values)
            counts.update(part.counts)
            prompts |= part.system_prompts
        mixed = [facet for facet in _UNIFORM if len(facets[facet]) != 1]
        refuse((Problem(PUBLISHED, f"its rows differ in {facet}", FAULT_MEND) for facet in mixed), FAILURE)
        return cls(dict(facets), counts, prompts)


class Projection(Struct, frozen=True):
    benchmark_hash: str
    slices: list[Ref[Slice]]
    census: Census

    def rows(self, work: Work) -> Iterator[Row]:
        for ref in self.slices:
            yield from work.get(ref).rows()


class Project(Rule[tuple[Ref[Slice], Census]], frozen=True):
    benchmark: File
    row_group: int

    libraries = ("pyarrow",)

    def run(self, work: Work) -> tuple[Ref[Slice], Census]:
        rows = list(project(work.objects.path(self.benchmark.content), [self.row_group]))
        census, toolsets = Census.of(rows), dict[str, int]()
        bare = [
            (toolsets.setdefault(row.tools, len(toolsets)), msgspec.structs.replace(row, tools=""))
            for row in rows
        ]
        return work.put(Slice(list(toolsets), bare)), census


def project(benchmark: Path, row_groups: list[int] | None = None) -> Iterator[Row]:
    """The rows, refusing any that contradicts itself."""
    import pyarrow.parquet as pq

    with pq.ParquetFile(benchmark, read_dictionary=["tools"]) as table:
        for batch in table.iter_batches(_BATCH, row_groups, use_threads=False):
            toolsets, indexes = batch["tools"].dictionary.to_pylist(), batch["tools"].indices.to_pylist()
            for fields, index in zip(batch.drop_columns("tools").to_pylist(), indexes, strict=True):
                for message in fields["messages"]:
                    message["tool_calls"] = message["tool_calls"] or []
                row = msgspec.convert(fields | {"tools": toolsets[index]}, Row)
                where = f"{PUBLISHED}, task {row.task_id}"
                refuse((Problem(where, cause, FAULT_MEND) for cause in _contradictions(row)), FAILURE)
                yield row


def _contradictions(row: Row) -> Iterator[str]:
    texts = [text for call in row.expected_tool_calls for _, text in call.arguments]
    texts += [message.content or "" for message in row.messages if message.role == "tool"]
    if not all(map(_is_canonical, (row.tools, row.metadata, *texts))):
        yield "holds JSON that is not canonical"
        return
    roles, exposed = [message.role for message in row.messages], _tool_names(row.tools)
    if "user" not in roles or "assistant" not in roles:
        yield "has no user message, or no assistant message"
    if _calls_made(row) != _calls_expected(row):
        yield "has calls in its messages that differ from expected_tool_calls"
    if not {call.function_name for call in row.expected_tool_calls}.union(row.required_tools) <= {*exposed}:
        yield "needs a tool that it does not expose"
    if len(set(exposed)) < len(exposed):
        yield "exposes two tools of one name"
    derived = {
        "tools_present": exposed,
        "required_tools_fingerprint": _fingerprint(*row.required_tools),
        "is_multi_turn": roles.count("user") > 1,
        "num_tool_calls": len(row.expected_tool_calls),
        "call_order_prefix": row.call_order_prefix if row.call_order == "prefix" else None,
        "system_prompt_id": _prompt_id(row.messages[0].content) if roles[:1] == ["system"] else None,
        "validated_by": ["schema", "replay", *(["assertions"] if row.success_assertions else [])],
        "src": f"{row.pack_id}:{row.template_id}",
    }
    for column, value in derived.items():
        if getattr(row, column) != value:
            yield f"has a {column} at odds with its other columns"


def _calls_made(row: Row) -> list[tuple[Any, ...]]:
    replies = [message for message in row.messages if message.role == "assistant"]
    return [
        (turn, position, call.function.name, call.function.arguments)
        for turn, reply in enumerate(replies)
        for position, call in enumerate(reply.tool_calls)
    ]


def _calls_expected(row: Row) -> list[tuple[Any, ...]]:
    return [
        (
            call.turn_index,
            call.position_in_group,
            call.function_name,
            "{" + ",".join(f"{_quoted(name)}:{text}" for name, text in sorted(call.arguments)) + "}",
        )
        for call in row.expected_tool_calls
    ]


@lru_cache(4096)
def _is_canonical(text: str) -> bool:
    try:
        return canonical(json.loads(text)) == text
    except ValueError:
        return False


@lru_cache(256)
def _tool_names(tools: str) -> list[str]:
    return [tool["function"]["name"] for tool in json.loads(tools)]


@lru_cache(256)
def _fingerprint(*names: str) -> str:
    return canonical(sorted(names))


@lru_cache(16)
def _prompt_id(prompt: str) -> str:
    return content_hash(prompt)[: len("sha256:") + 16]


def _origin(metadata: str) -> dict[str, str]:
    fields = msgspec.json.decode(metadata)
    return {key: fields[key] for key in ("language", "expt_name")}
