"""Fixture rows, and the tasks that touch them."""

import json
from collections import defaultdict
from collections.abc import Collection

from bfcl.audit import tables
from bfcl.audit.releases import Publication
from bfcl.audit.stages import REPLAYS
from rules.canonical import Json, canonical
from rules.pack.fixtures import primary_key, rows_of
from rules.publish.names import stage_file

FIXTURES = stage_file("fixtures_normalized.json")
PACK_MANIFEST = stage_file("pack_manifest.json")
# The tables with each task's gold calls and their results, as JSON text.
EPISODES = {
    stage_file("expected_traces.parquet"): "expected_tool_calls",
    REPLAYS: "tool_results",
}

RowKey = tuple[str, str]  # A collection, and a row's primary key as text.


def label(row: RowKey) -> str:
    return "/".join(row)


def keyed_rows(publication: Publication) -> tuple[dict[RowKey, Json], Json]:
    """The rows that a key tells apart, and by name whatever else the fixtures hold."""
    fixtures = publication.json(FIXTURES, Json)
    declared = publication.json(PACK_MANIFEST, Json).get("primary_keys") or {}
    keyed, rest = dict[RowKey, Json](), {}
    for name, value in fixtures.items():
        rows = rows_of(fixtures, name) or []
        key = primary_key(name, rows[0], declared.get(name)) if rows else None
        found = {(name, str(row[key])): row for row in rows if key and key in row}
        keyed |= found
        if not (found and len(found) == len(value)):
            rest[name] = value
    return keyed, rest


def touching(publication: Publication, rows: Collection[RowKey]) -> dict[RowKey, set[str]]:
    """For each of these rows, the tasks that are bound to it or have its key in a call or a result."""
    import pyarrow as pa
    import pyarrow.compute as pc

    by_key, by_ref = defaultdict(list), {canonical(row): [row] for row in rows}
    for row in rows:
        by_key[json.dumps(row[1], ensure_ascii=False)[1:-1]].append(row)
    found: dict[RowKey, set[str]] = {row: set() for row in rows}
    for name, column in ({publication.table: "fixture_refs"} | EPISODES).items():
        meanings = by_key if name in EPISODES else by_ref
        wanted, meant = pa.array(list(meanings), pa.string()), list(meanings.values())
        for group in tables.groups(publication, name, "task_id", column):
            # JSON text falls apart into its strings at the quotes, far sooner than it could be parsed.
            words = pc.split_pattern(group[column], '"') if name in EPISODES else group[column]
            matches = pc.index_in(pc.list_flatten(words), wanted)
            holders = pc.list_parent_indices(words).filter(matches.is_valid()).to_pylist()
            ids = group["task_id"].to_pylist()
            for holder, match in zip(holders, matches.drop_null().to_pylist(), strict=True):
                for row in meant[match]:
                    found[row].add(ids[holder])
    return found
