"""The read-back contract: the two tables are what the stage tables decided, and agree row for row."""

import json
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import compress, groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rules.publish.names import PUBLISHED, RAW, stage_file
from rules.publish.rows import COLUMNS
from rules.tables import ROWS_PER_GROUP, arrow_schema

Locate = Callable[[str], Path | None]  # From a file's name in a publication.

_SCAN = stage_file("held_out_scan.json")


def column(path: Path, name: str) -> list[Any]:
    values: list[Any] = pq.ParquetFile(path).read([name])[name].to_pylist()
    return values


def rows_by_id(path: Path, task_ids: list[str]) -> Iterator[Any]:
    """These rows of a table, in this order, as Arrow tables. It holds two row groups at a time."""
    file = pq.ParquetFile(path)
    places = [
        (group, row)
        for group in range(file.num_row_groups)
        for row in range(file.metadata.row_group(group).num_rows)
    ]
    place_of = dict(zip(column(path, "task_id"), places, strict=True))
    read = lru_cache(2)(file.read_row_group)
    for group, run in groupby(map(place_of.__getitem__, task_ids), key=lambda place: place[0]):
        yield read(group).take([row for _, row in run])


def breaches(locate: Locate, *, are_identical: bool) -> Iterator[tuple[str, str]]:
    """Each is a file's name and what is wrong with it. Identical files need no comparison."""
    paths = {name: path for name in (RAW, PUBLISHED) if (path := locate(name))}
    raw_ids, published_ids = _decided(locate)
    has_policy = locate(_SCAN) is not None
    faults = [
        (name, fault)
        for name, ids in ((RAW, raw_ids), (PUBLISHED, published_ids))
        for fault in _table_faults(paths[name], ids, has_policy)
    ]
    yield from faults
    if not set(published_ids) <= set(raw_ids):
        yield PUBLISHED, "has rows that are not in the raw table"
    elif faults or are_identical:
        return
    elif not _agree(paths[PUBLISHED], rows_by_id(paths[RAW], published_ids)):
        yield PUBLISHED, "has a row that differs from its raw row"


def _decided(locate: Locate) -> tuple[list[str], list[str]]:
    """The ids that the raw table and the published one should hold."""

    def flagged(path: Path | None, flag: str) -> list[str]:
        return list(compress(column(path, "task_id"), column(path, flag))) if path else []

    raw = flagged(locate(stage_file("replay_validated_tasks.parquet")), "valid")
    if balanced := locate(stage_file("balanced_tasks.parquet")):
        ranks = zip(column(balanced, "selection_rank"), column(balanced, "task_id"), strict=True)
        return raw, [task_id for _, task_id in sorted(each for each in ranks if each[0] is not None)]
    checked = locate(stage_file("surface_validated_tasks.parquet"))
    allowed = set(flagged(checked or locate(stage_file("rendered_conversations.parquet")), "accepted"))
    if scan := locate(_SCAN):
        allowed -= {each["task_id"] for each in json.loads(scan.read_bytes())["reserved_arguments"]}
    return raw, [task_id for task_id in raw if task_id in allowed]


def _table_faults(path: Path, decided: list[str], has_policy: bool) -> Iterator[str]:
    if not pq.read_schema(path).equals(arrow_schema(COLUMNS)):
        yield "does not have the benchmark's columns"
        return
    ids = column(path, "task_id")
    if not ids or not all(ids) or len(set(ids)) < len(ids):
        yield "is empty, or has a blank or repeated task id"
    if ids != decided:
        yield "does not hold the rows that the stages chose, in their order"
    if set(column(path, "held_out_hit")) - {False if has_policy else None}:
        yield "has a held_out_hit at odds with the held-out policy"


def _agree(path: Path, wanted: Iterator[Any]) -> bool:
    batches = pq.ParquetFile(path).iter_batches(ROWS_PER_GROUP)
    unread = arrow_schema(COLUMNS).empty_table()
    for rows in wanted:
        while unread.num_rows < rows.num_rows:
            unread = pa.concat_tables([unread, pa.Table.from_batches([next(batches)]).cast(unread.schema)])
        if not unread.slice(0, rows.num_rows).equals(rows.cast(unread.schema)):
            return False
        unread = unread.slice(rows.num_rows)
    return True
