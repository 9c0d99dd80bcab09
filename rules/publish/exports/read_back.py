"""Reading an export back against the rows."""

import fnmatch
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from rules.canonical import Json
from rules.publish.exports import nemo_evaluator_bundle as bundle
from rules.publish.exports.bfcl_eval import LEFT_OUT
from rules.publish.exports.folders import FOLDER, Written, tree_hash
from rules.publish.exports.formats import FORMATS, Format
from rules.publish.exports.projection import Projection
from rules.publish.exports.readers import OTHER, Line
from rules.publish.exports.rows import Row
from store.rule import Rule, Work

T = TypeVar("T")

_MOST_NAMED = 5
# The field to blame for a key that a decoding error names, by preference.
_BLAME = {
    **dict.fromkeys(("expected_tool_calls", "ground_truth"), "expected_tool_calls"),
    **{key: key for key in ("success_assertions", "call_order_prefix", "call_order", "tools")},
}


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
        return read_back(self.name, files, self.projection.rows(work))


def read_back(name: str, files: Mapping[str, OnDisk], rows: Iterator[Row]) -> Finding:
    layout, failures = FORMATS[name], set[Failure]()
    damage = list(layout.misfits(files))
    if not damage:
        try:
            failures.update(_compare(layout, files, rows))
            damage += descriptor_faults(files)
        except _Unreadable as error:
            damage.append(error.args)
    content_hash = tree_hash({layout.hash_prefix + file: found.sha256 for file, found in files.items()})
    ordered = sorted(failures, key=lambda failure: (failure.task_id, failure.reason, failure.field or ""))
    return Finding(content_hash, ordered, damage)


class _Misshapen(NamedTuple):
    """A line that is JSON and names its task, but has a key or a type that the format does not."""

    task_id: str
    field: str

    def differences(self, row: Row, place: int) -> Iterator[str]:
        yield self.field


class _Unreadable(Exception):
    """A file's name, and why it cannot be compared at all."""


def _lines(files: Mapping[str, OnDisk], pattern: str, parse: Callable[[bytes], T]) -> Iterator[T]:
    for name in fnmatch.filter(files, pattern):
        with files[name].path.open("rb", buffering=1 << 20) as stream:
            for number, line in enumerate(stream, 1):
                try:
                    yield parse(line)
                except (ValueError, RecursionError, msgspec.DecodeError) as error:
                    raise _Unreadable(name, f"line {number} is not a record: {error}") from None


def _parse(decoder: msgspec.json.Decoder[Line], line: bytes) -> Line:
    if not line.endswith(b"\n"):
        raise ValueError("it is cut short")
    try:
        return decoder.decode(line)
    except msgspec.ValidationError as error:
        named = re.findall(r"\w+", str(error))
        field = next((field for key, field in _BLAME.items() if key in named), OTHER)
        return _Misshapen(_task_of(msgspec.json.decode(line, type=Json)), field)


def _task_of(record: Json) -> str:
    if not isinstance(task_id := record.get("task_id", record.get("id")), str):
        raise ValueError("it names no task")
    return task_id


def _compare(layout: Format, files: Mapping[str, OnDisk], rows: Iterator[Row]) -> Iterator[Failure]:
    """In step, keeping only ids. A row that is out of its place has failed already, and is not compared."""
    left_out = set(_lines(files, LEFT_OUT, lambda line: _task_of(msgspec.json.decode(line, type=Json))))
    kept = (row for row in rows if row.task_id not in left_out) if layout.tables else ()
    tables = [
        _lines(files, pattern, partial(_parse, msgspec.json.Decoder(kind)))
        for pattern, kind in layout.tables.items()
    ]
    wanted, found = list[str](), [list[str]() for _ in tables]
    for place, (row, lines) in enumerate(zip_longest(kept, zip_longest(*tables))):
        if row:
            wanted.append(row.task_id)
        for line, ids in zip(lines or (), found, strict=False):
            if line:
                ids.append(line.task_id)
            if line and row and line.task_id == row.task_id:
                for field in line.differences(row, place):
                    yield Failure(row.task_id, "truth_field_changed", field)
    for ids in found:
        yield from _misplaced(Counter(ids), dict.fromkeys(wanted))


def _misplaced(found: Counter[str], wanted: dict[str, None]) -> Iterator[Failure]:
    yield from (Failure(task_id, "missing_row") for task_id in wanted if task_id not in found)
    yield from (Failure(task_id, "unexpected_row") for task_id in found if task_id not in wanted)
    yield from (Failure(task_id, "duplicate_row") for task_id, times in found.items() if times > 1)
    shared = zip(filter(found.__contains__, wanted), filter(wanted.__contains__, found), strict=True)
    yield from (Failure(task_id, "row_order_changed") for task_id, other in shared if task_id != other)


def descriptor_faults(files: Mapping[str, OnDisk]) -> Iterator[tuple[str, str]]:
    """The bundle's descriptor vouches for its dataset."""
    if descriptor := files.get(bundle.BUNDLE):
        try:
            stated = msgspec.json.decode(descriptor.path.read_bytes(), type=Json).get("dataset_content_hash")
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            yield bundle.BUNDLE, f"is not a JSON object: {error}"
            return
        if stated != tree_hash({bundle.DATASET: files[bundle.DATASET].sha256}):
            yield bundle.DATASET, f"does not have the hash that {bundle.BUNDLE} states"
