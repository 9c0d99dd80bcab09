"""The one reading of `benchmark.parquet` that every export derives from, a row group at a time."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from rules.publish.exports.census import Census
from rules.publish.exports.contradictions import contradictions
from rules.publish.exports.rows import FAULT_MEND, Row
from rules.publish.names import PUBLISHED
from store.digests import Ref
from store.errors import FAILURE, Problem, refuse
from store.objects import File
from store.rule import Rule, Work

_BATCH = 256


class Slice(Struct, frozen=True):
    """Rows without their tools, which are most of a row's bytes and are kept once each."""

    toolsets: list[str]
    bare_rows: list[tuple[int, Row]]

    def rows(self) -> Iterator[Row]:
        return (msgspec.structs.replace(row, tools=self.toolsets[index]) for index, row in self.bare_rows)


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
                refuse((Problem(where, cause, FAULT_MEND) for cause in contradictions(row)), FAILURE)
                yield row
