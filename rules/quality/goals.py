"""What a selection must and should be, and how many rows follow from that."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from fractions import Fraction

import msgspec
from msgspec import Struct

from rules.config.blocks import Settings
from rules.quality.candidates import Candidates, Kind

CALLS = "tool_call_count"
# By dimension, in the order in which a dropped row is blamed on them.
MIX_KEYS = {
    "difficulty": "difficulty_mix",
    "turn_class": "turn_mix",
    "turn_policy": "policy_mix",
    CALLS: "tool_call_count_mix",
}
# The solver is exact only while its coefficients are small integers.
_PRECISION = 10_000


class Goals(Struct, frozen=True):
    """The settings that balancing reads, under their names in the config."""

    target_published_tasks: int | None = None
    tasks_per_category: int | None = None
    max_turns: int | None = None
    max_tool_calls: int | None = None
    max_intent_share: float | None = None
    max_rows_per_intent: int | None = None
    max_exact_surface_reuse: int | None = None
    max_execution_case_reuse: int | None = None
    min_exact_surface_ratio: float | None = None
    mixes: dict[str, dict[str, float]] = {}  # By dimension.
    coverage: bool = True  # Off only to learn whether it is part of a conflict.

    @classmethod
    def of(cls, settings: Settings) -> "Goals":
        tasks = settings.task_generation
        mixes = {dimension: mix for dimension, key in MIX_KEYS.items() if (mix := getattr(tasks, key))}
        keys = msgspec.to_builtins(tasks) | settings.semantic_deduplication_config.limits()
        return msgspec.convert(keys | {"mixes": mixes}, cls)

    def exceeded(self, kind: Kind) -> str | None:
        """The key of the limit that rules out every row of a kind."""
        if self.max_turns and kind.num_turns > self.max_turns:
            return "max_turns"
        if self.max_tool_calls and kind.num_tool_calls > self.max_tool_calls:
            return "max_tool_calls"
        return None

    def intent_share(self, intents: int) -> Fraction:
        """In a category with this many. A lone intent has no other to crowd out."""
        return Fraction((self.max_intent_share or 1) if intents > 1 else 1).limit_denominator(_PRECISION)

    @property
    def surface_ratio(self) -> Fraction:
        return Fraction(self.min_exact_surface_ratio or 0).limit_denominator(_PRECISION)

    def weights(self, dimension: str) -> dict[str, int]:
        """A mix as whole numbers in the same proportion, by name."""
        scale = _PRECISION if dimension == CALLS else 10**12
        return {bucket: round(weight * scale) for bucket, weight in sorted(self.mixes[dimension].items())}


def quotas(weights: Mapping[str, int], size: int) -> dict[str, int]:
    """Floors first, then a row each to the largest remainders, ties by name."""
    total = sum(weights.values())
    shares = {bucket: divmod(size * weight, total) for bucket, weight in weights.items()}
    spare = size - sum(floor for floor, _ in shares.values())
    lucky = sorted(shares, key=lambda bucket: (-shares[bucket][1], bucket))[:spare]
    return {bucket: floor + (bucket in lucky) for bucket, (floor, _) in shares.items()}


def census(pool: Candidates) -> Counter[Kind]:
    return Counter(map(pool.kind, pool.rows))


def by_bucket(kinds: Mapping[Kind, int], dimension: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for kind, count in kinds.items():
        counts[kind.bucket(dimension)] += count
    return counts


class Size(Struct, frozen=True):
    rows: int
    reason: str  # Why it is not the declared target, if it is not.


def size_of(pool: Candidates, goals: Goals) -> Size:
    """How many of these eligible rows to publish."""
    kinds = census(pool)
    bounds = _bounds(pool, kinds, goals)
    reason = min(bounds, key=bounds.__getitem__)
    most = min(bounds[reason], goals.target_published_tasks or bounds[reason])
    size = _fitting_mixes(most, kinds, goals)
    if most == goals.target_published_tasks:
        reason = "declared_mix_exceeds_inventory"
    size = max(size, len({kind.coverage for kind in kinds}))
    is_over = size > (goals.target_published_tasks or size)
    return Size(size, "coverage_requires_more_than_declared_target" if is_over else reason)


def _bounds(pool: Candidates, kinds: Counter[Kind], goals: Goals) -> dict[str, int]:
    texts, cases = Counter(row.text for row in pool.rows), Counter(row.case for row in pool.rows)
    diverse = capped(texts.values(), goals.max_exact_surface_reuse)
    if goals.surface_ratio:
        diverse = min(diverse, math.floor(len(texts) / goals.surface_ratio))
    bounds = {
        "insufficient_candidate_inventory": len(pool.rows),
        "category_cap_limits_inventory": capped(
            by_bucket(kinds, "category").values(), goals.tasks_per_category
        ),
        "insufficient_surface_diversity": diverse,
        "intent_cap_limits_inventory": capped(by_bucket(kinds, "intent").values(), goals.max_rows_per_intent),
        "execution_case_cap_limits_inventory": capped(cases.values(), goals.max_execution_case_reuse),
    }
    if goals.max_intent_share:
        categories = intents_by_category(kinds).values()
        bounds["intent_share_limits_inventory"] = sum(_most_shared(each, goals) for each in categories)
    return bounds


def intents_by_category(kinds: Mapping[Kind, int]) -> dict[str, Counter[str]]:
    intents: dict[str, Counter[str]] = {}
    for kind, count in kinds.items():
        intents.setdefault(kind.category, Counter())[kind.intent] += count
    return intents


def capped(sizes: Iterable[int], cap: int | None) -> int:
    return sum(sizes if cap is None else (min(size, cap) for size in sizes))


def _most_shared(intents: Counter[str], goals: Goals) -> int:
    """The most rows that a category with these intents can have while none exceeds its share."""
    stocks = [capped([rows], goals.max_rows_per_intent) for rows in intents.values()]
    size, share = capped([sum(stocks)], goals.tasks_per_category), goals.intent_share(len(intents))
    while (available := capped(stocks, size * share.numerator // share.denominator)) < size:
        size = available
    return size


def _fitting_mixes(size: int, kinds: Counter[Kind], goals: Goals) -> int:
    mixes = [(goals.weights(name), by_bucket(kinds, name)) for name in goals.mixes if name != CALLS]
    # A quota is at least its floor, which skips all but the last few steps of the descent.
    for weights, stock in mixes:
        total = sum(weights.values())
        size = min(size, *((stock[name] + 1) * total // weight for name, weight in weights.items() if weight))
    while any(
        quota > stock[name] for weights, stock in mixes for name, quota in quotas(weights, size).items()
    ):
        size -= 1
    return size
