"""A selection as an integer program."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import accumulate, permutations
from typing import TypeVar

from rules.grouping import grouped
from rules.quality.candidates import Candidates, Kind
from rules.quality.goals import CALLS, Goals, quotas
from rules.quality.integer_program import IntegerProgram, Terms, total
from rules.quality.row_classes import RowClass, row_classes

K = TypeVar("K", bound=Hashable)

FEW_CLASSES = 200  # Up to here, many searches of a small problem beat one of a large one.


class SelectionModel:
    """The hard limits, over a count for each class of rows."""

    def __init__(
        self, pool: Candidates, clusters: list[int | None], goals: Goals, size: int, least: int | None = None
    ) -> None:
        self.program = program = IntegerProgram()
        self._goals = goals
        self._most = size
        self._classes = row_classes(pool, clusters, goals)
        self._counts = {each: program.variable(len(rows)) for each, rows in self._classes.items()}
        # Most limits are on labels. A total for each kind keeps them short, however many classes there are.
        self._totals: dict[Kind, int] = {}
        for kind, classes in grouped(self._counts, lambda each: pool.kinds[each.template_id]).items():
            self._totals[kind] = program.variable(len(pool.rows))
            program.require(total(map(self._counts.__getitem__, classes)) | {self._totals[kind]: -1}, 0, 0)
        self._size = program.variable(size)
        program.require({self._size: 1}, least or size)
        program.require(total(self._totals.values()) | {self._size: -1}, 0, 0)
        self._limit_labels()
        self._limit_reuse()
        self._keep_representatives()

    def is_feasible(self) -> bool:
        return self.program.minimise({}) is not None

    def largest(self) -> int | None:
        cost = self.program.minimise({self._size: -1})
        return cost and -cost

    def least_misses(self) -> list[int] | None:
        """Minimise the category excess and then the deviation, and hold later choices to both."""
        misses: list[int] = []
        for costs in self._misses():
            if (least := self.program.minimise(costs)) is None:
                return misses or None
            self.program.require(costs, most=least)
            misses.append(least)
        return misses

    def take_earliest(self, misses: Sequence[int] = ()) -> bool:
        """Minimise the sum of positions, if some selection misses by no more than this."""
        for most, costs in zip(misses, self._misses(), strict=False):
            self.program.require(costs, most=most)
        return self._earliest_by_tangents() if len(self._classes) <= FEW_CLASSES else self._earliest_by_rows()

    def chosen(self) -> list[int]:
        taken = (rows[: self.program.values[self._counts[each]]] for each, rows in self._classes.items())
        return sorted(position for rows in taken for position in rows)

    def _misses(self) -> Iterator[Terms]:
        cap, categories = self._goals.tasks_per_category, self._by(lambda kind: kind.category).values()
        yield total(self._excess(total(members), cap) for members in categories) if cap else {}
        yield total(excess for dimension in self._goals.mixes for excess in self._over_quota(dimension))

    def _over_quota(self, dimension: str) -> list[int]:
        """Half of a mix's absolute deviation, since the rows over quota equal the rows under it."""
        weights, buckets = self._goals.weights(dimension), self._by(lambda kind: kind.bucket(dimension))
        if dimension != CALLS:
            fixed = quotas(weights, self._most)
            return [self._excess(total(members), fixed.get(name, 0)) for name, members in buckets.items()]
        listed = {name: buckets.get(name, []) for name in weights}
        floating = self._floating_quotas(weights, listed)
        return [self._excess(total(listed[name]) | {floating[name]: -1}, 0) for name in weights]

    def _earliest_by_tangents(self) -> bool:
        """A class's cost is convex in its count. Tangents bound it, and are added where they fall short."""
        program = self.program
        sums = {each: [0, *accumulate(rows)] for each, rows in self._classes.items()}
        costs = {each: program.variable(is_integer=False) for each in sums}
        wanted = {(each, len(rows) * step // 8) for each, rows in self._classes.items() for step in range(8)}
        added: set[tuple[RowClass, int]] = set()
        while wanted := wanted - added:
            for each, taken in sorted(wanted, key=lambda tangent: (costs[tangent[0]], tangent[1])):
                slope = self._classes[each][taken]
                program.require(
                    {costs[each]: 1, self._counts[each]: -slope}, sums[each][taken] - slope * taken
                )
            added |= wanted
            if program.minimise(total(costs.values())) is None:
                return False
            counts = {each: program.values[count] for each, count in self._counts.items()}
            wanted = {(each, min(count, len(sums[each]) - 2)) for each, count in counts.items()}
        return True

    def _earliest_by_rows(self) -> bool:
        """Each row of a class costs more than the last, so they fill in order."""
        costs: dict[int, int] = {}
        for each, positions in self._classes.items():
            if len(positions) == 1:
                costs[self._counts[each]] = positions[0]
            else:
                rows = {self.program.variable(1, is_integer=False): position for position in positions}
                self.program.require(total(rows) | {self._counts[each]: -1}, 0, 0)
                costs |= rows
        return self.program.minimise(costs) is not None

    def _by(self, key: Callable[[Kind], K]) -> dict[K, list[int]]:
        groups = grouped(self._totals, key)
        return {name: [self._totals[kind] for kind in kinds] for name, kinds in groups.items()}

    def _sharing(self, field: str) -> list[list[int]]:
        groups = grouped(self._counts, lambda each: getattr(each, field))
        return [[self._counts[each] for each in classes] for classes in groups.values()]

    def _excess(self, terms: Terms, allowed: int) -> int:
        excess = self.program.variable()
        self.program.require({**terms, excess: -1}, most=allowed)
        return excess

    def _limit_labels(self) -> None:
        goals, require = self._goals, self.program.require
        if goals.coverage:
            for members in self._by(lambda kind: kind.coverage).values():
                require(total(members), least=1)
        if goals.max_rows_per_intent:
            for members in self._by(lambda kind: kind.intent).values():
                require(total(members), most=goals.max_rows_per_intent)
        if goals.max_intent_share:
            categories = self._by(lambda kind: kind.category)
            intents = self._by(lambda kind: (kind.category, kind.intent))
            counts = Counter(category for category, _ in intents)
            for (category, _), members in intents.items():
                part, whole = goals.intent_share(counts[category]).as_integer_ratio()
                require(total(categories[category], -part) | total(members, whole - part), most=0)

    def _limit_reuse(self) -> None:
        goals, program, texts = self._goals, self.program, self._sharing("text")
        for groups, cap in (
            (texts, goals.max_exact_surface_reuse),
            (self._sharing("case"), goals.max_execution_case_reuse),
        ):
            for members in groups:
                program.require(total(members), most=cap or math.inf)
        if goals.surface_ratio:
            distinct = [count for each, count in self._counts.items() if each.adds_text]
            for members in texts:
                distinct.append(is_used := program.variable(1))
                program.require(total(members) | {is_used: -1}, least=0)
            part, whole = goals.surface_ratio.as_integer_ratio()
            needed = program.variable()
            program.require({needed: whole, self._size: -part}, least=0)
            program.require(total(distinct) | {needed: -1}, least=0)

    def _keep_representatives(self) -> None:
        leaders = {each.cluster: count for each, count in self._counts.items() if each.is_representative}
        for each, count in self._counts.items():
            if each.cluster is not None and not each.is_representative:
                self.program.require({count: 1, leaders[each.cluster]: -len(self._classes[each])}, most=0)

    def _floating_quotas(self, weights: dict[str, int], listed: dict[str, list[int]]) -> dict[str, int]:
        """`quotas` of a total that the solver chooses, as variables.

        They are the largest remainders when no row could move between two and bring both nearer their shares.
        """
        program, whole = self.program, sum(weights.values())
        size, shares = program.variable(), {name: program.variable() for name in weights}
        program.require(total(each for members in listed.values() for each in members) | {size: -1}, 0, 0)
        program.require(total(shares.values()) | {size: -1}, 0, 0)
        for one, other in permutations(weights, 2):
            lead = {shares[one]: whole, shares[other]: -whole, size: weights[other] - weights[one]}
            program.require(lead, most=whole - (one > other))
        return shares
