"""Parquet tables, made from shards in batches.

A part holds one round of one category: a shard of each of its templates, interleaved. Parts are cached as
Arrow, so an edit converts only the parts that it touches, and assembly never sees a Python row.

pyarrow is imported where it is used: the gate shares these modules and writes no table.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from rules.canonical import Json, content_hash
from rules.generate.tasks import Task, Traits
from store.digests import Ref
from store.objects import File, Objects
from store.rule import Rule, Work

R = TypeVar("R")
S = TypeVar("S")

# By name: an Arrow type's alias, [an item type], {a struct's fields} or (a map's key type, its value type).
Columns = dict[str, Any]
SHARED_TEXT = "shared text"  # A string column of few, long values.

ROWS_PER_GROUP = 2048


def arrow_schema(columns: Columns, *, compact: bool = False) -> Any:
    import pyarrow as pa

    def arrow_type(kind: Any) -> Any:
        if isinstance(kind, dict):
            return pa.struct({name: arrow_type(child) for name, child in kind.items()})
        if isinstance(kind, list):
            return pa.list_(arrow_type(kind[0]))
        if isinstance(kind, tuple):
            return pa.map_(*map(arrow_type, kind))
        if kind == SHARED_TEXT:
            return pa.dictionary(pa.int32(), pa.string()) if compact else pa.string()
        return pa.type_for_alias(kind)

    return pa.schema(arrow_type(columns))


def write_table(objects: Objects, schema: Any, batches: Iterable[Any]) -> File:
    """Store Arrow tables as one Parquet file, whose bytes do not depend on how they were batched."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    draft, rows = objects.draft(), 0
    with pq.ParquetWriter(draft, schema) as writer:
        waiting = schema.empty_table()
        for batch in batches:
            for start in range(0, batch.num_rows, ROWS_PER_GROUP):
                waiting = pa.concat_tables([waiting, batch.slice(start, ROWS_PER_GROUP).cast(schema)])
                if waiting.num_rows >= ROWS_PER_GROUP:
                    writer.write_table(waiting.slice(0, ROWS_PER_GROUP).combine_chunks())
                    waiting = waiting.slice(ROWS_PER_GROUP)
            rows += batch.num_rows
        if waiting.num_rows:
            writer.write_table(waiting.combine_chunks())
    return objects.adopt(draft, rows=rows, schema=schema_fingerprint(schema))


def write_rows(objects: Objects, columns: Columns, rows: list[Json]) -> File:
    """A table that is small enough to be a list."""
    import pyarrow as pa

    schema = arrow_schema(columns)
    return write_table(objects, schema, [pa.Table.from_pylist(rows, schema)])


class ByTask:
    """Narrow columns of a table, `task_id` among them. They stay in Arrow until rows are taken."""

    def __init__(self, path: Path, columns: list[str]) -> None:
        import pyarrow.parquet as pq

        self._table = pq.ParquetFile(path).read(columns)
        self._places = {task_id: place for place, task_id in enumerate(self._table["task_id"].to_pylist())}

    def take(self, task_ids: Iterable[str]) -> Any:
        return self._table.take([self._places[task_id] for task_id in task_ids])


def schema_fingerprint(schema: Any) -> str:
    return content_hash(schema.to_string(show_schema_metadata=False, show_field_metadata=False))


class Part(Rule[Ref[bytes]], Generic[S], frozen=True):
    """A subclass names a table's columns, and says which rows a shard has."""

    shards: list[S]

    libraries = ("pyarrow",)
    columns: ClassVar[Columns]

    def rows(self, work: Work, shard: S) -> Iterator[tuple[Task, Json]]:
        raise NotImplementedError

    def run(self, work: Work) -> Ref[bytes]:
        import pyarrow as pa

        schema = arrow_schema(self.columns, compact=True)
        tables, positions = [], []
        for shard in self.shards:
            rows = list(self.rows(work, shard))
            positions += [task.position for task, _ in rows]
            tables.append(pa.Table.from_pylist([row for _, row in rows], schema))
        order = pa.array(sorted(range(len(positions)), key=positions.__getitem__), pa.int64())
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
            writer.write_table(pa.concat_tables(tables).combine_chunks().take(order))
        return work.put(bytes(sink.getvalue()))


class Staged(msgspec.Struct, Generic[R], frozen=True):
    """A shard's tasks and one stage's record of each."""

    traits: Ref[Traits]
    tasks: Ref[list[Task]]
    records: Ref[list[R]]

    def read(self, work: Work) -> Iterator[tuple[Traits, Task, R]]:
        traits = work.get(self.traits)
        for task, record in zip(work.get(self.tasks), work.get(self.records), strict=True):
            yield traits, task, record


class Assemble(Rule[File], frozen=True):
    parts: list[Ref[bytes]]

    libraries = ("pyarrow",)

    def run(self, work: Work) -> File:
        import pyarrow as pa

        fields = pa.ipc.open_stream(work.get(self.parts[0])).schema
        schema = pa.schema(
            each.with_type(pa.string()) if pa.types.is_dictionary(each.type) else each for each in fields
        )
        return write_table(
            work.objects, schema, (pa.ipc.open_stream(work.get(part)).read_all() for part in self.parts)
        )
