"""`dedup_balancing_report.json`."""

from collections import Counter
from collections.abc import Iterable

import msgspec

from rules.canonical import Json, canonical, sha256
from rules.grouping import grouped
from rules.quality.balancing import Choice
from rules.quality.candidates import DIMENSIONS, Kind
from rules.quality.decisions import CONTRACT_VERSION
from rules.quality.goals import by_bucket, census, intents_by_category
from rules.quality.selection import DUPLICATE, Selection
from rules.quality.unmet_targets import Unmet

_NOT_SETTINGS = ("coverage", "links", "embedding_signature")


class _Fate(msgspec.Struct, frozen=True, gc=False):
    template_id: str
    drop_reason: str | None
    is_duplicate: bool


def describe_inputs(selection: Selection, input_hash: str) -> Json:
    """The part of the report that holds even if the limits conflict."""
    deduplication, kinds = selection.deduplication, census(selection.pool)
    settings = msgspec.to_builtins(selection.goals)
    settings |= msgspec.structs.asdict(deduplication) if deduplication else {}
    settings = {key: value for key, value in settings.items() if key not in _NOT_SETTINGS}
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
            "embedding_signature": deduplication.embedding_signature if deduplication else None,
            "settings_hash": sha256(canonical(settings)),
            "projected_input_hash": input_hash,
            "effective_n_clusters": len({(kind.coverage, kind.capability_signature) for kind in kinds}),
        },
    }


def describe_choice(selection: Selection, choice: Choice, unmet: list[Unmet]) -> Json:
    pool, goals = selection.pool, selection.goals
    fates = Counter(
        _Fate(row.template_id, selection.drop_reason(index), index in selection.duplicates)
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


def _summaries(fates: Counter[_Fate], buckets: dict[str, str]) -> Json:
    """`buckets` is by template."""
    groups = grouped(fates, lambda fate: buckets[fate.template_id])
    return {name: _summary(Counter({fate: fates[fate] for fate in group})) for name, group in groups.items()}


def _summary(fates: Counter[_Fate]) -> Json:
    reasons: Counter[str] = Counter()
    for fate, count in fates.items():
        if fate.drop_reason:
            reasons[fate.drop_reason] += count
    return {
        "input": fates.total(),
        "selected": fates.total() - reasons.total(),
        "dropped": reasons.total(),
        "duplicates": sum(count for fate, count in fates.items() if fate.is_duplicate),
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
