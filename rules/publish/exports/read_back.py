"""Reading an export back against the rows, and the report of what that found."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from rules.canonical import Json
from rules.publish.exports import nemo_evaluator_bundle as bundle
from rules.publish.exports.folders import FOLDER, Written, tree_hash
from rules.publish.exports.formats import FORMATS
from rules.publish.exports.projection import Projection
from rules.publish.exports.readers import OTHER, Line
from rules.publish.exports.rows import VERSION, Row
from store.rule import Rule, Work

_MOST_NAMED = 5


class Failure(Struct, frozen=True):
    task_id: str
    reason: str
    field: str | None = None


class Finding(Struct, frozen=True):
    content_hash: str
    failures: list[Failure]
    damage: list[tuple[str, str]]  # Files that are no export at all, and why.

    def faults(self, name: str) -> Iterator[tuple[str, str]]:
        """For people: where in the publication, and what."""
        for file, cause in self.damage:
            yield f"{FOLDER}/{name}/{file}", cause
        for failure in self.failures[:_MOST_NAMED]:
            detail = f" ({failure.field})" if failure.field else ""
            yield f"{FOLDER}/{name}", f"task {failure.task_id}: {failure.reason}{detail}"
        if (more := len(self.failures) - _MOST_NAMED) > 0:
            yield f"{FOLDER}/{name}", f"has {more} more differences from the benchmark"


class OnDisk(NamedTuple):
    path: Path
    sha256: str


class ReadBackExport(Rule[Finding], frozen=True):
    name: str
    written: Written
    projection: Projection

    def run(self, work: Work) -> Finding:
        files = {
            name: OnDisk(work.objects.path(file.content), file.sha256)
            for name, file in self.written.files.items()
        }
        return read_back(self.name, files, lambda: self.projection.rows(work))


def read_back(name: str, files: Mapping[str, OnDisk], rows: Callable[[], Iterator[Row]]) -> Finding:
    layout, failures = FORMATS[name], set[Failure]()
    wanted = {*layout.tables, *layout.others}
    damage = [(file, "is missing") for file in sorted(wanted - files.keys())]
    damage += [(file, "is no part of this export") for file in sorted(files.keys() - wanted)]
    if not damage:
        for file, kind in layout.tables.items():
            try:
                failures.update(_compare(_lines(files[file].path, kind), rows()))
            except ValueError as error:
                damage.append((file, str(error)))
        if bundle.BUNDLE in layout.others and not _describes_the_dataset(files):
            damage.append((bundle.BUNDLE, f"does not state the hash of {bundle.DATASET}"))
    content_hash = tree_hash({layout.hash_prefix + file: found.sha256 for file, found in files.items()})
    ordered = sorted(failures, key=lambda failure: (failure.task_id, failure.reason, failure.field or ""))
    return Finding(content_hash, ordered, damage)


def report(projection: Projection, exports: Mapping[str, tuple[Written, Finding]]) -> Json:
    formats = {
        name: {
            "schema_version": VERSION,
            "format": name,
            "format_schema_version": VERSION,
            "path": f"{FOLDER}/{name}",
            "rows": written.rows,
            "content_hash": finding.content_hash,
            "equivalent": not (finding.failures or finding.damage),
            "failures": msgspec.to_builtins(finding.failures),
        }
        | ({"damage": dict(finding.damage)} if finding.damage else {})
        for name, (written, finding) in exports.items()
    }
    return {
        "schema_version": VERSION,
        "benchmark_rows": projection.census.counts["rows"],
        "benchmark_content_hash": projection.benchmark_hash,
        "status": "passed" if all(each["equivalent"] for each in formats.values()) else "failed",
        "formats": formats,
    }


class _Misshapen(NamedTuple):
    """A line that is JSON and names its task, but has a key or a type that the format does not."""

    task_id: str
    field: str

    def differences(self, row: Row) -> Iterator[str]:
        yield self.field


def _lines(path: Path, kind: type[Line]) -> Iterator[Line]:
    decode = msgspec.json.Decoder(kind).decode
    with path.open("rb", buffering=1 << 20) as stream:
        for number, line in enumerate(stream, 1):
            try:
                if not line.endswith(b"\n"):
                    raise ValueError("it is cut short")
                try:
                    yield decode(line)
                except msgspec.ValidationError as error:
                    yield _misshapen(msgspec.json.decode(line, type=Json), str(error))
            except (ValueError, RecursionError, msgspec.DecodeError) as error:
                raise ValueError(f"line {number} is not a record: {error}") from None


def _misshapen(fields: Json, complaint: str) -> _Misshapen:
    if not isinstance(task_id := fields.get("task_id", fields.get("id")), str):
        raise ValueError("it names no task")
    blamable = ("expected_tool_calls", "success_assertions", "call_order_prefix", "call_order", "tools`")
    return _Misshapen(task_id, next((name.strip("`") for name in blamable if name in complaint), OTHER))


def _compare(lines: Iterator[Line], rows: Iterator[Row]) -> Iterator[Failure]:
    """In step, keeping only ids. A row that is out of its place has failed already, and is not compared."""
    found, wanted = Counter[str](), dict[str, None]()
    for line, row in zip_longest(lines, rows):
        if line:
            found[line.task_id] += 1
        if row:
            wanted[row.task_id] = None
        if line and row and line.task_id == row.task_id:
            yield from (Failure(row.task_id, "truth_field_changed", field) for field in line.differences(row))
    yield from (Failure(task_id, "missing_row") for task_id in wanted if task_id not in found)
    yield from (Failure(task_id, "unexpected_row") for task_id in found if task_id not in wanted)
    yield from (Failure(task_id, "duplicate_row") for task_id, times in found.items() if times > 1)
    shared = zip(filter(found.__contains__, wanted), filter(wanted.__contains__, found), strict=True)
    yield from (Failure(task_id, "row_order_changed") for task_id, other in shared if task_id != other)


def _describes_the_dataset(files: Mapping[str, OnDisk]) -> bool:
    try:
        stated = json.loads(files[bundle.BUNDLE].path.read_bytes())["dataset_content_hash"]
    except (ValueError, LookupError, TypeError):
        return False
    return bool(stated == tree_hash({bundle.DATASET: files[bundle.DATASET].sha256}))
