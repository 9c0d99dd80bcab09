"""What becomes of each candidate: dropped as a duplicate, by a limit or by balancing, or given a rank."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from rules.quality.balancing import Choice, Conflict, balance
from rules.quality.candidates import Candidate, Candidates, Kind
from rules.quality.duplicates import Cluster, Deduplication, Rank, clusters_of, rank
from rules.quality.goals import CALLS, Goals, Size, by_bucket, census, quotas, size_of
from rules.quality.similarity import Link

DUPLICATE = "semantic_duplicate"
QUOTA = "balance_quota"


@dataclass
class Selection:
    """Rows are named by their index in `pool`. Without deduplication, nothing is linked or clustered."""

    pool: Candidates
    goals: Goals
    deduplication: Deduplication | None
    links: list[Link | None]

    @cached_property
    def ranks(self) -> list[Rank]:
        settings = self.deduplication
        return [rank(self.pool, row, self.goals, settings) for row in self.pool.rows] if settings else []

    @cached_property
    def clusters(self) -> list[Cluster]:
        return clusters_of(self.pool, self.links, self.ranks)

    @cached_property
    def duplicates(self) -> set[int]:
        return {index for index, cluster in enumerate(self.clusters) if cluster.representative != index}

    @cached_property
    def ruled_out(self) -> dict[int, str]:
        """The drop reasons of rows that balancing never sees."""
        limits = {name: self.goals.exceeded(kind) for name, kind in self.pool.kinds.items()}
        reasons = {
            index: f"{limit}_exceeded"
            for index, row in enumerate(self.pool.rows)
            if (limit := limits[row.template_id])
        }
        removes = self.deduplication and self.deduplication.remove_duplicates
        return reasons | dict.fromkeys(self.duplicates if removes else (), DUPLICATE)

    @cached_property
    def eligible(self) -> list[int]:
        """In the stable order: representatives and lone rows first."""
        left = (index for index in range(len(self.pool.rows)) if index not in self.ruled_out)
        return sorted(left, key=self.duplicates.__contains__)

    @cached_property
    def inventory(self) -> Counter[Kind]:
        return census(self.rows(self.eligible))

    @cached_property
    def size(self) -> Size:
        return size_of(self.rows(self.eligible), self.goals)

    @cached_property
    def uncovered(self) -> list[Kind]:
        """Kinds whose coverage bucket has no eligible row."""
        covered = {kind.coverage for kind in self.inventory}
        return [kind for kind in self.pool.kinds.values() if kind.coverage not in covered]

    @cached_property
    def outcome(self) -> Choice | Conflict:
        if self.uncovered:
            limits = {limit for kind in self.uncovered if (limit := self.goals.exceeded(kind))}
            return Conflict(["coverage", *sorted(limits)], self.size.rows)
        positions = {index: position for position, index in enumerate(self.eligible)}
        leaders: list[int | None] = [
            positions[self.clusters[index].representative]
            if self.clusters and self.clusters[index].id
            else None
            for index in self.eligible
        ]
        return balance(self.rows(self.eligible), leaders, self.goals, self.size.rows)

    @cached_property
    def selected(self) -> dict[int, int]:
        """The rank of each row to publish, in that order."""
        positions = self.outcome.positions if isinstance(self.outcome, Choice) else []
        return {self.eligible[position]: place for place, position in enumerate(positions)}

    @cached_property
    def published(self) -> Counter[Kind]:
        return census(self.rows(list(self.selected)))

    @cached_property
    def targets(self) -> dict[str, dict[str, int]]:
        """The quotas of each mix, by dimension and bucket."""
        targets = {}
        for dimension in self.goals.mixes:
            weights, actual = self.goals.weights(dimension), by_bucket(self.published, dimension)
            if dimension == CALLS:
                targets[dimension] = quotas(weights, sum(actual[bucket] for bucket in weights))
            else:
                unlisted = dict.fromkeys(sorted(by_bucket(self.inventory, dimension)), 0)
                targets[dimension] = unlisted | quotas(weights, self.size.rows)
        return targets

    def rows(self, indexes: list[int]) -> Candidates:
        return Candidates(self.pool.kinds, [self.pool.rows[index] for index in indexes])

    def drop_reason(self, index: int) -> str | None:
        return None if index in self.selected else self.ruled_out.get(index, QUOTA)

    def crowded_dimension(self, row: Candidate) -> str:
        """Where the selection had no room for a row that balancing dropped."""
        dimension = self._crowded[self.pool.kind(row)]
        return "intent" if dimension != "category" and row.case in self._full_cases else dimension

    @cached_property
    def _crowded(self) -> dict[Kind, str]:
        caps = {"category": self.goals.tasks_per_category, "intent": self.goals.max_rows_per_intent}
        room = {
            name: dict.fromkeys(by_bucket(self.inventory, name), cap) for name, cap in caps.items() if cap
        }
        full = {}
        for name, limits in (room | self.targets).items():
            actual = by_bucket(self.published, name)
            full[name] = {bucket for bucket, limit in limits.items() if actual[bucket] >= limit}
        return {
            kind: next((name for name in full if kind.bucket(name) in full[name]), "intent")
            for kind in self.inventory
        }

    @cached_property
    def _full_cases(self) -> set[str]:
        uses = Counter(self.pool.rows[index].case for index in self.selected)
        return {case for case, count in uses.items() if count == self.goals.max_execution_case_reuse}
