"""`balanced_tasks.parquet` and `dedup_balancing_report.json`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice

import msgspec
import pyarrow as pa

from rules.canonical import Json, canonical, sha256
from rules.quality.balancing import Choice
from rules.quality.candidates import DIMENSIONS, Kind
from rules.quality.goals import by_bucket, census, intents_by_category
from rules.quality.row_classes import grouped
from rules.quality.selection import DUPLICATE, QUOTA, Selection
from rules.quality.unmet_targets import Unmet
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


def describe_inputs(selection: Selection, input_hash: str) -> Json:
    """The part of the report that holds even if the limits conflict."""
    deduplication, kinds = selection.deduplication, census(selection.pool)
    settings = msgspec.to_builtins(selection.goals)
    settings |= msgspec.structs.asdict(deduplication) if deduplication else {}
    settings = {key: value for key, value in settings.items() if key not in ("coverage", "links")}
    return {
        "schema_version": "1.0",
        "contract_version": CONTRACT_VERSION,
        "category_cap": selection.goals.tasks_per_category,
        "coverage_bucket_count": len({kind.coverage for kind in kinds}),
        "hard_limit_drops": Counter(reason for reason in selection.ruled_out.values() if reason != DUPLICATE),
        "inventory_counts": {name: by_bucket(selection.inventory, name) for name in DIMENSIONS},
        "single_intent_categories": sorted(
            name for name, intents in intents_by_category(selection.inventory).items() if len(intents) == 1
        ),
        "lineage": {
            "settings": settings,
            "embedding_signature": settings.pop("embedding_signature", None),
            "settings_hash": sha256(canonical(settings)),
            "projected_input_hash": input_hash,
            "effective_n_clusters": len({(kind.coverage, kind.capability_signature) for kind in kinds}),
        },
    }


def describe_choice(selection: Selection, choice: Choice, unmet: list[Unmet]) -> Json:
    pool, goals = selection.pool, selection.goals
    fates = Counter(
        (row.template_id, selection.drop_reason(index), index in selection.duplicates)
        for index, row in enumerate(pool.rows)
    )
    whole = _summary(fates)
    return {
        "counts": {
            "stage_ten_survivors": whole["input"],
            "curator_duplicates": sum(link is not None for link in selection.links),
            "final_duplicates": whole["duplicates"],
            "semantic_duplicate_annotations": whole["duplicates"] - whole["drop_reason_counts"][DUPLICATE],
            "semantic_duplicate_drops": whole["drop_reason_counts"][DUPLICATE],
            "selected": whole["selected"],
            "dropped": whole["dropped"],
        },
        "drop_reason_counts": whole["drop_reason_counts"],
        "by_template": _summaries(fates, {name: name for name in pool.kinds}),
        **{
            f"by_{name}": _summaries(fates, {each: kind.bucket(name) for each, kind in pool.kinds.items()})
            for name in ("category", "turn_policy", "difficulty")
        },
        "target_counts": selection.targets,
        "actual_counts": {name: by_bucket(selection.published, name) for name in DIMENSIONS},
        "unmet_targets": msgspec.to_builtins(unmet),
        "diversity": {
            "candidate_exact_surfaces": _reuse(pool.rows[index].text for index in selection.eligible),
            "candidate_execution_cases": _reuse(pool.rows[index].case for index in selection.eligible),
            "published_exact_surfaces": _reuse(pool.rows[index].text for index in selection.selected)
            | {key: getattr(goals, key) for key in ("max_exact_surface_reuse", "min_exact_surface_ratio")},
        },
        "rare_edge_preservation": _edges(census(pool), selection.published),
        "solver": {"proven_nearest": choice.is_nearest, "proven_earliest": choice.is_earliest},
    }


_Fates = Counter[
    tuple[str, str | None, bool]
]  # Rows by template, drop reason and whether they are duplicates.


def _summaries(fates: _Fates, buckets: dict[str, str]) -> Json:
    groups = grouped(fates, lambda fate: buckets[fate[0]])
    return {name: _summary(Counter({fate: fates[fate] for fate in group})) for name, group in groups.items()}


def _summary(fates: _Fates) -> Json:
    reasons: Counter[str] = Counter()
    for (_, reason, _), count in fates.items():
        reasons.update({reason: count} if reason else {})
    return {
        "input": fates.total(),
        "selected": fates.total() - reasons.total(),
        "dropped": reasons.total(),
        "duplicates": sum(count for (_, _, is_duplicate), count in fates.items() if is_duplicate),
        "drop_reason_counts": reasons,
    }


def _reuse(values: Iterable[str]) -> Json:
    uses = Counter(values)
    return {
        "total": uses.total(),
        "unique": len(uses),
        "duplicate_rows": uses.total() - len(uses),
        "unique_ratio": len(uses) / (uses.total() or 1),
        "max_reuse": max(uses.values(), default=0),
    }


def _edges(offered: Counter[Kind], published: Counter[Kind]) -> Json:
    edges = {}
    for signature in {each for kind in offered for each in kind.edge_signatures}:
        kinds = [kind for kind in offered if signature in kind.edge_signatures]
        before, after = (sum(counts[kind] for kind in kinds) for counts in (offered, published))
        edges[signature] = {"input": before, "selected": after, "preserved": after > 0}
    return edges
