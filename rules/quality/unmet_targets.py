"""Where a selection falls short of the config, and what to tell its author."""

from collections.abc import Iterator
from fractions import Fraction

from msgspec import Struct

from rules.config.blocks import TaskGeneration
from rules.grouping import grouped
from rules.quality.balancing import Conflict
from rules.quality.goals import CALLS, MIX_KEYS, by_bucket
from rules.quality.selection import Selection
from store.errors import Problem

_CALL_SHARE_TOLERANCE = Fraction(1, 20)
_TARGET = "task_generation.target_published_tasks"
_KEYS = MIX_KEYS | {"publication_count": "target_published_tasks", "category": "tasks_per_category"}
_MORE = "raise candidate_tasks_per_category"
_COVERAGE = "each combination of turn policy and edge signatures keeps a row"

# By reason: why, and the mend.
_EXPLANATIONS = {
    "coverage_requires_more_than_declared_target": (_COVERAGE, "Raise the target"),
    "insufficient_candidate_inventory": ("there are too few rows", f"Lower the target, or {_MORE}"),
    "category_cap_limits_inventory": ("the categories are full", "Raise tasks_per_category"),
    "insufficient_surface_diversity": (
        "too few wordings differ",
        "Add wordings, or relax max_exact_surface_reuse or min_exact_surface_ratio",
    ),
    "intent_cap_limits_inventory": ("the intents are full", "Raise max_rows_per_intent"),
    "execution_case_cap_limits_inventory": ("too few cases differ", "Raise max_execution_case_reuse"),
    "intent_share_limits_inventory": ("more rows would let one intent dominate", "Raise max_intent_share"),
    "declared_mix_exceeds_inventory": (
        "a mix would need more of some bucket than there is",
        f"Lower the target, change the mix, or {_MORE}",
    ),
    "coverage_constraint": (
        "the hard limits force more rows in",
        "Raise it, or lower target_published_tasks",
    ),
    "insufficient_inventory": (
        "there are too few rows",
        f"Lower its weight or target_published_tasks, or {_MORE}",
    ),
    "coverage_or_cross_dimension_constraint": (
        f"the other mixes and limits pull against it, and {_COVERAGE}",
        "Bring the mixes nearer to what the templates offer, or lower target_published_tasks",
    ),
}


class Unmet(Struct, frozen=True):
    dimension: str
    bucket: str
    target: int
    actual: int
    inventory: int
    reason: str


def unmet_targets(selection: Selection) -> Iterator[Unmet]:
    goals, size = selection.goals, selection.size
    if (target := goals.target_published_tasks) and size.rows != target:
        yield Unmet("publication_count", "all", target, size.rows, len(selection.eligible), size.reason)
    stock = by_bucket(selection.inventory, "category")
    for category, count in sorted(by_bucket(selection.published, "category").items()):
        if (cap := goals.tasks_per_category) and count > cap:
            yield Unmet("category", category, cap, count, stock[category], "coverage_constraint")
    for dimension in selection.targets:
        yield from _off_quota(selection, dimension)


def _off_quota(selection: Selection, dimension: str) -> Iterator[Unmet]:
    quotas, mix = selection.targets[dimension], selection.goals.mixes[dimension]
    stock, actual = by_bucket(selection.inventory, dimension), by_bucket(selection.published, dimension)
    for bucket, quota in quotas.items():
        if actual[bucket] == quota:
            continue
        if dimension == CALLS:
            share = Fraction(actual[bucket], sum(quotas.values()))
            if abs(share - Fraction(str(mix[bucket]))) <= _CALL_SHARE_TOLERANCE:
                continue
        reason = (
            "insufficient_inventory" if stock[bucket] < quota else "coverage_or_cross_dimension_constraint"
        )
        yield Unmet(dimension, bucket, quota, actual[bucket], stock[bucket], reason)


def unmet_problems(unmet: list[Unmet]) -> Iterator[Problem]:
    """One for each setting and reason."""
    for (dimension, reason), misses in grouped(unmet, lambda each: (each.dimension, each.reason)).items():
        why, mend = _EXPLANATIONS[reason]
        counts = [
            ("" if dimension == "publication_count" else f"`{each.bucket}` ")
            + f"gets {each.actual:,} of {each.inventory:,} eligible rows, not {each.target:,}"
            for each in misses
        ]
        mend += ". With unmet_target_policy: publish_non_gold, the rows are published as they are."
        yield Problem(f"task_generation.{_KEYS[dimension]}", f"{why}: {'; '.join(counts)}", mend, reason)


def conflict_problem(selection: Selection, conflict: Conflict) -> Problem:
    keys = [limit for limit in conflict.limits if limit != "coverage"]
    if not keys:  # Only a search that was cut short can end so.
        cause = f"found no {conflict.size:,} rows within its limit of work"
        return Problem("dedup_balancing", cause, f"Relax a limit, or lower {_TARGET}.", "conflicting_limits")
    limits = [f"{key} {getattr(selection.goals, key):g}" for key in keys]
    limits += [f"coverage ({_COVERAGE})"] if "coverage" in conflict.limits else []
    together = " together with ".join(limits)
    if selection.uncovered:
        lost = [name for name, kind in selection.pool.kinds.items() if kind in selection.uncovered]
        cause = f"no row of {', '.join(lost)} can satisfy {together}"
        mend = "Raise the limit, or take these templates out of the pack"
    else:
        cause = (
            f"no {conflict.size:,} rows {'can' if conflict.is_proven else 'were found to'} satisfy {together}"
        )
        mend = "Relax one of these limits"
        if conflict.feasible_size:
            mend += f", or set {_TARGET} to {conflict.feasible_size}"
    block = (
        "task_generation" if keys[0] in TaskGeneration.__struct_fields__ else "semantic_deduplication_config"
    )
    return Problem(f"{block}.{keys[0]}", cause, f"{mend}.", "conflicting_limits")
