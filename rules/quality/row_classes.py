"""Classes of interchangeable rows. The best selection takes the first few of each, so it is a count a class.

A limit on a text, a case or a cluster of duplicates would give each its own classes. Most are settled here
instead: where a group's rows are alike in all else, an earlier one can always stand in for a later one.
"""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from rules.grouping import grouped
from rules.quality.candidates import Candidates
from rules.quality.goals import Goals


class RowClass(Struct, frozen=True, gc=False):
    """What the limits can tell apart. None marks a limit that the solver need not keep for these rows."""

    template_id: str
    text: str | None
    case: str | None
    cluster: int | None  # The position of its representative.
    is_representative: bool = False
    adds_text: bool = False  # Each of its rows is the first with its text.


def row_classes(pool: Candidates, clusters: list[int | None], goals: Goals) -> dict[RowClass, list[int]]:
    """The positions of each class's rows, less those that no best selection has."""
    texts = _over(
        (row.text for row in pool.rows), 0 if goals.surface_ratio else goals.max_exact_surface_reuse
    )
    cases = _over((row.case for row in pool.rows), goals.max_execution_case_reuse)
    rows = {
        position: RowClass(
            row.template_id,
            row.text if row.text in texts else None,
            row.case if row.case in cases else None,
            cluster,
        )
        for position, (row, cluster) in enumerate(zip(pool.rows, clusters, strict=True))
    }
    _settle(rows, "case", goals.max_execution_case_reuse)
    for first in _settle(rows, "text", goals.max_exact_surface_reuse):
        rows[first] = replace(rows[first], adds_text=bool(goals.surface_ratio))
    _settle(rows, "cluster", None)  # A representative comes before its duplicates.
    for position, row in rows.items():
        if row.cluster == position:
            rows[position] = replace(row, is_representative=True)
    return grouped(rows, rows.get)


def _over(values: Iterable[str], cap: int | None) -> set[str]:
    return set() if cap is None else {value for value, count in Counter(values).items() if count > cap}


def _settle(rows: dict[int, RowClass], field: str, cap: int | None) -> list[int]:
    """Cut each group of alike rows to the cap, and forget the field. Gives the first row of each."""
    firsts = []
    for members in grouped(rows, lambda position: getattr(rows[position], field)).values():
        if len({rows[position] for position in members}) == 1:
            firsts.append(members[0])
            rows.update(dict.fromkeys(members, replace(rows[members[0]], **{field: None})))
            for position in members[cap or len(members) :]:
                del rows[position]
    return firsts
