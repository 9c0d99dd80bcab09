"""Comparing two benchmark tables row by row, in Arrow, without holding either whole."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from bfcl.audit import tables
from bfcl.audit.releases import Release

_GROUPS_HELD = 16


def changed_columns(before: Release, after: Release) -> dict[str, list[str]]:
    """For each task that both have, and that differs, the columns in which it does."""
    changed: defaultdict[str, list[str]] = defaultdict(list)
    for old, new in _paired(before, after, before.table, after.table):
        ids = new["task_id"].to_pylist()
        for name in dict.fromkeys([*new.column_names, *old.column_names]):
            is_comparable = name in old.column_names and name in new.column_names
            if is_comparable and old[name].type == new[name].type:
                rows = differing(_whole(old[name]), _whole(new[name])).to_pylist()
            else:
                rows = range(len(ids))
            for row in rows:
                changed[ids[row]].append(name)
    return changed


def changed_tasks(before: Release, after: Release, name: str, *columns: str) -> set[str]:
    """The tasks that both have in a stage's table, and that differ in one of these columns."""
    changed = set[str]()
    for old, new in _paired(before, after, name, name, "task_id", *columns):
        for column in columns:
            rows = differing(_whole(old[column]), _whole(new[column]))
            changed.update(new["task_id"].take(rows).to_pylist())
    return changed


def _paired(
    before: Release, after: Release, old_name: str, new_name: str, *columns: str
) -> Iterator[tuple[Any, Any]]:
    """Two Arrow tables at a time, with the same tasks in the same order."""
    file = tables.parquet(before, old_name)
    sizes = [file.metadata.row_group(number).num_rows for number in range(file.num_row_groups)]
    places = ((number, row) for number, size in enumerate(sizes) for row in range(size))
    place_of = dict(zip(tables.task_ids(before, old_name), places, strict=True))
    read = lru_cache(_GROUPS_HELD)(partial(file.read_row_group, columns=list(columns) or None))
    for group in tables.groups(after, new_name, *columns):
        pairs: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        for row, task_id in enumerate(group["task_id"].to_pylist()):
            if place := place_of.get(task_id):
                pairs[place[0]].append((place[1], row))
        for number, rows in pairs.items():
            old, new = map(list, zip(*rows, strict=True))
            with before.reading(old_name):
                earlier = read(number)
            yield _taken(earlier, old), _taken(group, new)


def _taken(table: Any, rows: list[int]) -> Any:
    is_a_run = rows == list(range(rows[0], rows[0] + len(rows)))
    return table.slice(rows[0], len(rows)) if is_a_run else table.take(rows)


def _whole(column: Any) -> Any:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()  # Which always copies.


def differing(old: Any, new: Any) -> Any:
    """The places at which two arrays differ, each once. Arrow has no such kernel for nested types."""
    kind = new.type
    if old.equals(new):
        return pa.array([], pa.int64())
    found = [_where(pc.xor(old.is_valid(), new.is_valid()))]
    if pa.types.is_struct(kind):
        found += map(differing, old.flatten(), new.flatten())
    elif pa.types.is_map(kind):
        pairs = pa.list_(pa.struct([kind.key_field, kind.item_field]))
        found.append(differing(old.cast(pairs), new.cast(pairs)))
    elif pa.types.is_list(kind):
        alike = pc.equal(old.value_lengths(), new.value_lengths())
        if alike.true_count < len(alike):
            old, new = old.filter(alike), new.filter(alike)
        holders = new.value_parent_indices().take(differing(old.flatten(), new.flatten()))
        found += [_where(pc.invert(alike)), _where(alike).take(holders)]
    elif pa.types.is_dictionary(kind):
        renumbered = pc.index_in(old.dictionary, new.dictionary).fill_null(-1).take(old.indices)
        found.append(_where(pc.not_equal(renumbered, new.indices)))
    else:
        found.append(_where(pc.not_equal(old, new)))
    return pa.concat_arrays(found).unique()


def _where(mask: Any) -> Any:
    return pc.indices_nonzero(mask).cast(pa.int64())
