"""`balanced_tasks.parquet`: what became of each row that reached balancing."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import islice

import msgspec
import pyarrow as pa

from rules.canonical import Json, canonical, sha256
from rules.quality.candidates import DIMENSIONS
from rules.quality.selection import QUOTA, Selection
from rules.tables import ROWS_PER_GROUP, Columns, arrow_schema, write_table
from store.objects import File, Objects

CONTRACT_VERSION = "1.0"

COLUMNS: Columns = {
    **dict.fromkeys(("task_id", "contract_version"), "string"),
    **dict.fromkeys(("selected", "is_duplicate"), "bool"),
    **dict.fromkeys(("duplicate_cluster_id", "representative_task_id"), "string"),
    **dict.fromkeys(("drop_reason", "balance_dimension"), "string"),
    "selection_rank": "int32",
    "curator_cluster_id": "string",
    "curator_is_duplicate": "bool",
    "curator_predecessor_id": "string",
    "curator_similarity_score": "float64",
    **dict.fromkeys(("text_hash", "capability_signature", "language"), "string"),
    "edge_signatures": ["string"],
    **dict.fromkeys(DIMENSIONS, "string"),
    **dict.fromkeys(("num_turns", "num_tool_calls"), "int32"),
    "coverage_locked": "bool",
    "representative_rank": "string",
}


def write_decisions(objects: Objects, selection: Selection) -> File:
    schema, rows = arrow_schema(COLUMNS), _rows(selection)
    batches = iter(lambda: list(islice(rows, ROWS_PER_GROUP)), [])
    return write_table(objects, schema, (pa.Table.from_pylist(batch, schema) for batch in batches))


def _rows(selection: Selection) -> Iterator[Json]:
    labels, text_hash = cache(msgspec.structs.asdict), cache(sha256)
    covering: Counter[tuple[str, ...]] = Counter()
    for kind, count in selection.published.items():
        covering[kind.coverage] += count
    for index, row in enumerate(selection.pool.rows):
        kind, reason = selection.pool.kind(row), selection.drop_reason(index)
        yield {
            "task_id": row.task_id,
            "contract_version": CONTRACT_VERSION,
            "selected": reason is None,
            "is_duplicate": index in selection.duplicates,
            "drop_reason": reason,
            "balance_dimension": selection.crowded_dimension(row) if reason == QUOTA else None,
            "selection_rank": selection.selected.get(index),
            "curator_is_duplicate": False,
            "text_hash": text_hash(row.text),
            "coverage_locked": reason is None and covering[kind.coverage] == 1,
            **labels(kind),
            **(_likeness(selection, index) if selection.deduplication else {}),
        }


def _likeness(selection: Selection, index: int) -> Json:
    rows, cluster, link = selection.pool.rows, selection.clusters[index], selection.links[index]
    return {
        "duplicate_cluster_id": cluster.id,
        "representative_task_id": cluster.id and rows[cluster.representative].task_id,
        "curator_cluster_id": cluster.least_task_id,
        "curator_is_duplicate": link is not None,
        "curator_predecessor_id": link and rows[link.predecessor].task_id,
        "curator_similarity_score": link and link.similarity,
        "representative_rank": canonical(msgspec.structs.asdict(selection.ranks[index])),
    }
