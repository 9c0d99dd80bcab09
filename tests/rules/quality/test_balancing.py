"""Balancing against a search of every subset, which shares no code with it."""

import math
import random
from collections import Counter
from fractions import Fraction
from itertools import combinations

import pytest
from msgspec.structs import replace

from rules.quality import integer_program, selection_model
from rules.quality.balancing import Choice, Conflict, balance
from rules.quality.candidates import Candidate, Candidates, Kind
from rules.quality.goals import Goals, quotas, size_of
from rules.quality.selection import Selection
from rules.quality.unmet_targets import conflict_problem

BUCKETS = {
    "difficulty": ["easy", "hard"],
    "turn_class": ["multi_turn", "single_turn"],
    "turn_policy": ["confirmation", "single_turn"],
    "tool_call_count": ["1", "2", "3+"],
}
WEIGHTS = {2: [(0.5, 0.5), (0.3, 0.7), (1, 0)], 3: [(0.5, 0.25, 0.25), (0.2, 0.3, 0.5), (0.5, 0.5)]}
PLAIN = Kind("ask", "desk", "[]", "[]", "easy", "single_turn", "1", "single_turn", "en", (), 1, 1, "")


def pool_of(**templates):
    """Each template is (labels, how many rows), and each row has its own text and case."""
    rows = [
        Candidate(f"{name}{number}", name, f"{name}{number}", f"{name}{number}")
        for name, (_, count) in templates.items()
        for number in range(count)
    ]
    return Candidates({name: replace(PLAIN, **labels) for name, (labels, _) in templates.items()}, rows)


def random_case(seed):
    draw = random.Random(seed)
    labels = BUCKETS | {"intent": "abc", "category": "xy", "tool_call_count": ["0", "1", "2", "3+"]}
    kinds = {
        name: replace(PLAIN, **{label: draw.choice(values) for label, values in labels.items()})
        for name in "pqrst"[: draw.randint(1, 5)]
    }
    rows, clusters = [], []
    for position in range(draw.randint(4, 11)):
        name = draw.choice(list(kinds))
        # Mostly within one template, as in a pack.
        text, case = (draw.choice([name] * 5 + ["shared"]) + str(draw.randrange(3)) for _ in range(2))
        rows.append(Candidate(str(position), name, text, case))
        leaders = [each for each in range(position) if clusters[each] == each]
        alike = [each for each in leaders if rows[each].template_id == name]
        clusters.append(draw.choice([None, position, *(alike * 2 or leaders)]) if seed % 2 else None)
    options = {
        "tasks_per_category": [2, 3, 5],
        "max_intent_share": [0.5, 0.7],
        "max_rows_per_intent": [2, 4],
        "max_exact_surface_reuse": [1, 2],
        "max_execution_case_reuse": [1, 2],
        "min_exact_surface_ratio": [0.5, 0.8, 1.0],
    }
    goals = Goals(
        **{key: draw.choice(values) for key, values in options.items() if draw.random() < 0.3},
        mixes={
            name: dict(zip(buckets, draw.choice(WEIGHTS[len(buckets)]), strict=False))
            for name, buckets in BUCKETS.items()
            if draw.random() < 0.5
        },
    )
    return Candidates(kinds, rows), clusters, goals, draw.randint(2, len(rows) - 1)


def apportion(mix, size):
    exact = {name: Fraction(str(weight)) * size for name, weight in mix.items()}
    seats = Counter({name: math.floor(share) for name, share in exact.items()})
    seats.update(sorted(exact, key=lambda name: (-(exact[name] % 1), name))[: size - seats.total()])
    return seats


def obeys(pool, clusters, goals, chosen):
    rows = [pool.rows[position] for position in chosen]
    kinds, texts = [pool.kind(row) for row in rows], Counter(row.text for row in rows)
    categories = Counter(kind.category for kind in kinds)
    uses = {
        "max_rows_per_intent": Counter(kind.intent for kind in kinds),
        "max_exact_surface_reuse": texts,
        "max_execution_case_reuse": Counter(row.case for row in rows),
    }
    policies = {pool.kind(row).turn_policy for row in pool.rows} if goals.coverage else set()
    offered = Counter(category for category, _ in {(k.category, k.intent) for k in map(pool.kind, pool.rows)})
    return (
        policies <= {kind.turn_policy for kind in kinds}
        and all(max(counts.values()) <= (getattr(goals, key) or math.inf) for key, counts in uses.items())
        and len(texts) >= Fraction(str(goals.min_exact_surface_ratio or 0)) * len(rows)
        and all(clusters[position] in (None, *chosen) for position in chosen)
        and all(
            count <= Fraction(str(goals.max_intent_share or 1)) * categories[category]
            for (category, _), count in Counter((kind.category, kind.intent) for kind in kinds).items()
            if offered[category] > 1
        )
    )


def cost(pool, goals, chosen):
    kinds = [pool.kind(pool.rows[position]) for position in chosen]
    categories = Counter(kind.category for kind in kinds).values()
    deviation = 0
    for dimension, mix in goals.mixes.items():
        buckets = [getattr(kind, dimension) for kind in kinds]
        actual = Counter(each for each in buckets if dimension != "tool_call_count" or each in mix)
        wanted = apportion(mix, actual.total())
        deviation += sum(abs(actual[name] - wanted[name]) for name in {*actual, *wanted})
    return (
        sum(max(0, count - (goals.tasks_per_category or count)) for count in categories),
        deviation,
        sum(chosen),
    )


def selections(pool, clusters, goals, size):
    subsets = combinations(range(len(pool.rows)), size)
    return [chosen for chosen in subsets if obeys(pool, clusters, goals, chosen)]


def check_against_brute_force(seed):
    pool, clusters, goals, size = random_case(seed)
    outcome, possible = balance(pool, clusters, goals, size), selections(pool, clusters, goals, size)
    if possible:
        assert tuple(outcome.positions) in possible, seed
        assert cost(pool, goals, outcome.positions) == min(cost(pool, goals, each) for each in possible), seed
        assert outcome.is_nearest and outcome.is_earliest
        return Choice
    limits = [key for key in goals.__struct_fields__ if key.startswith(("max_", "min_", "coverage"))]
    named = replace(goals, **{key: None for key in limits if key not in outcome.limits})
    assert not selections(pool, clusters, named, size), seed
    assert all(selections(pool, clusters, replace(named, **{key: None}), size) for key in outcome.limits), (
        seed
    )
    sizes = [smaller for smaller in range(1, size) if selections(pool, clusters, goals, smaller)]
    assert outcome.feasible_size == max(sizes, default=None), seed
    return Conflict


@pytest.mark.parametrize("few_classes", [200, 0], ids=["by tangents", "by rows"])
def test_the_choice_or_the_conflict_equals_brute_force(few_classes, monkeypatch):
    monkeypatch.setattr(selection_model, "FEW_CLASSES", few_classes)
    outcomes = Counter(map(check_against_brute_force, range(few_classes, few_classes + 200)))
    assert min(outcomes[Choice], outcomes[Conflict]) > 25


def test_a_search_cut_short_obeys_the_limits_and_claims_only_what_is_true(monkeypatch):
    monkeypatch.setattr(selection_model, "FEW_CLASSES", 0)
    monkeypatch.setattr(integer_program, "CORE", 2)
    proofs = Counter()
    for seed in range(150):
        pool, clusters, goals, size = random_case(seed)
        if possible := selections(pool, clusters, goals, size):
            choice = balance(pool, clusters, goals, size)
            best, found = (
                min(cost(pool, goals, each) for each in possible),
                cost(pool, goals, choice.positions),
            )
            assert tuple(choice.positions) in possible
            assert found[:2] == best[:2] or not choice.is_nearest
            assert found == best or not choice.is_earliest
            proofs[choice.is_earliest] += 1
    assert proofs[True] > proofs[False] > 0


def test_a_search_that_finds_nothing_in_time_is_reported():
    selection = Selection(pool_of(a=({}, 3)), Goals(), None, [])
    assert "limit of work" in conflict_problem(selection, Conflict([], 3, is_proven=False)).cause


def test_large_classes_get_the_counts_that_trying_every_split_gives():
    pool = pool_of(
        a=({}, 300), b=({"difficulty": "hard", "category": "post"}, 200), c=({"category": "post"}, 250)
    )
    random.Random(1).shuffle(pool.rows)
    goals = Goals(tasks_per_category=230, mixes={"difficulty": {"easy": 0.6, "hard": 0.4}})
    a, b, c = ([at for at, row in enumerate(pool.rows) if row.template_id == name] for name in "abc")
    splits = [a[:taken] + b[:160] + c[: 240 - taken] for taken in range(241)]
    choice = balance(pool, [None] * 750, goals, 400)
    assert cost(pool, goals, choice.positions) == min(cost(pool, goals, each) for each in splits)


def test_quotas_are_floors_then_largest_remainders_with_ties_by_name():
    assert quotas({"b": 1, "a": 1, "c": 1}, 10) == {"a": 4, "b": 3, "c": 3}
    assert quotas({"a": 14, "b": 29, "c": 57}, 10) == {"a": 1, "b": 3, "c": 6}


@pytest.mark.parametrize(
    ("goals", "rows", "reason"),
    [
        (Goals(50), 30, "insufficient_candidate_inventory"),
        (Goals(50, tasks_per_category=12), 12, "category_cap_limits_inventory"),
        (Goals(50, max_rows_per_intent=7), 13, "intent_cap_limits_inventory"),
        (Goals(50, max_intent_share=0.6), 15, "intent_share_limits_inventory"),
        (Goals(25, mixes={"difficulty": {"easy": 0.5, "hard": 0.5}}), 13, "declared_mix_exceeds_inventory"),
        (Goals(1), 2, "coverage_requires_more_than_declared_target"),
    ],
)
def test_the_size_is_the_tightest_bound(goals, rows, reason):
    pool = pool_of(a=({}, 24), b=({"difficulty": "hard", "intent": "buy", "turn_policy": "correction"}, 6))
    size = size_of(pool, goals)
    assert (size.rows, size.reason) == (rows, reason)


@pytest.mark.parametrize(
    ("limit", "rows", "reason"),
    [
        ({"max_exact_surface_reuse": 2}, 6, "insufficient_surface_diversity"),
        ({"min_exact_surface_ratio": 0.3}, 10, "insufficient_surface_diversity"),
        ({"max_execution_case_reuse": 1}, 5, "execution_case_cap_limits_inventory"),
    ],
)
def test_repeated_texts_and_cases_bound_the_size(limit, rows, reason):
    pool = Candidates({"a": PLAIN}, [Candidate(str(n), "a", str(n % 3), str(n % 5)) for n in range(20)])
    size = size_of(pool, Goals(20, **limit))
    assert (size.rows, size.reason) == (rows, reason)
