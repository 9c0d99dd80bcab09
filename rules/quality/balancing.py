"""Choosing rows: within every hard limit, then as near the caps and mixes as can be, then the earliest."""

from collections import Counter

from msgspec import Struct
from msgspec.structs import replace

from rules.grouping import grouped
from rules.quality.candidates import Candidates
from rules.quality.goals import Goals, capped
from rules.quality.selection_model import SelectionModel

_REUSE_LIMITS = ("max_exact_surface_reuse", "max_execution_case_reuse", "min_exact_surface_ratio")
_HARD_LIMITS = ("coverage", "max_intent_share", "max_rows_per_intent", *_REUSE_LIMITS)


class Choice(Struct, frozen=True):
    positions: list[int]
    is_nearest: bool  # Proven to come nearest to the category cap and the mixes.
    is_earliest: bool  # And to be the earliest selection that does.


class Conflict(Struct, frozen=True):
    """Limits that cannot all hold at a size. Without any one of them, the rest can."""

    limits: list[str]
    size: int
    feasible_size: int | None = None  # The largest smaller size at which every limit holds.
    is_proven: bool = True


def balance(pool: Candidates, clusters: list[int | None], goals: Goals, size: int) -> Choice | Conflict:
    """Choose `size` of these rows. `clusters` gives the position of each row's representative."""
    # Labels alone make a tiny problem. The whole one can usually come as near, which spares two searches.
    stock = _usable(pool, goals)
    labels = SelectionModel(stock, [None] * len(stock.rows), _without(goals, *_REUSE_LIMITS), size)
    if (misses := labels.least_misses()) is not None:
        model = SelectionModel(pool, clusters, goals, size)
        if model.take_earliest(misses):
            return Choice(model.chosen(), labels.program.is_proven, model.program.is_proven)
    model = SelectionModel(pool, clusters, goals, size)
    if model.least_misses() is None:
        return _conflict(pool, clusters, goals, size, model.program.is_proven)
    is_nearest = model.program.is_proven
    model.take_earliest()
    return Choice(model.chosen(), is_nearest, model.program.is_proven)


def _usable(pool: Candidates, goals: Goals) -> Candidates:
    """Of each template, as many rows as the caps on texts and cases could let through."""
    usable = []
    for rows in grouped(pool.rows, lambda row: row.template_id).values():
        by_text = capped(Counter(row.text for row in rows).values(), goals.max_exact_surface_reuse)
        by_case = capped(Counter(row.case for row in rows).values(), goals.max_execution_case_reuse)
        usable += rows[: min(by_text, by_case)]
    return Candidates(pool.kinds, usable)


def _conflict(
    pool: Candidates, clusters: list[int | None], goals: Goals, size: int, is_proven: bool
) -> Conflict:
    conflicting = goals
    for limit in filter(lambda name: getattr(goals, name), _HARD_LIMITS):
        if not SelectionModel(pool, clusters, _without(conflicting, limit), size).is_feasible():
            conflicting = _without(conflicting, limit)
    limits = [limit for limit in _HARD_LIMITS if getattr(conflicting, limit)]
    return Conflict(limits, size, SelectionModel(pool, clusters, goals, size, least=1).largest(), is_proven)


def _without(goals: Goals, *limits: str) -> Goals:
    return replace(goals, **dict.fromkeys(limits))
