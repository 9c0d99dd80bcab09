"""Which bindings a template gives, under both kinds of sampling."""

import json
from collections import Counter
from itertools import islice, product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rules.generate.expand import shares
from rules.generate.pool import Axis, build_pool
from rules.generate.stable import ranked


def rows(name, keys):
    return Axis(name, list(keys), [f"row {key}" for key in keys])


def values(axes, bindings):
    return [tuple(axis.values[index] for axis, index in zip(axes, each, strict=True)) for each in bindings]


def stable(axes, count, seed=0):
    return values(axes, islice(ranked(axes, "t", seed), count))


def test_spread_sampling_gives_the_order_of_the_published_format():
    axes = [Axis("a", [1, 2, 3]), Axis("b", ["x", "y", "z"])]
    pool = build_pool(axes, 4, "t", 7)
    assert values(axes, map(pool.binding, range(pool.size))) == [(3, "x"), (2, "y"), (1, "x"), (3, "y")]


@given(st.lists(st.integers(1, 5), max_size=4), st.integers(1, 80), st.integers())
def test_a_pool_fills_its_budget_with_distinct_bindings(sizes, budget, seed):
    axes = [Axis(str(number), range(size)) for number, size in enumerate(sizes)]
    pool, everything = build_pool(axes, budget, "t", seed), set(product(*map(range, sizes)))
    bindings = set(map(pool.binding, range(pool.size)))
    assert bindings <= everything
    assert len(bindings) == pool.size == min(budget, len(everything))


@given(st.lists(st.integers(0, 9), min_size=1, max_size=5), st.integers(0, 40))
def test_templates_share_a_budget_by_taking_turns(sizes, budget):
    turns = [index for turn in range(max(sizes)) for index, size in enumerate(sizes) if turn < size]
    assert shares(sizes, budget) == [turns[:budget].count(index) for index in range(len(sizes))]


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("others", [[], [Axis("size", ["S", "M", "L"]), Axis("grams", range(10**15))]])
def test_one_more_row_among_100_keeps_nine_tasks_in_ten(others, seed):
    before = stable([rows("id", range(100)), *others], 60, seed)
    after = stable([rows("id", [*range(40), "new", *range(40, 100)]), *others], 60, seed)
    assert len(set(before) & set(after)) >= 54


def test_the_order_of_rows_makes_no_difference():
    assert stable([rows("id", range(100))], 30) == stable([rows("id", range(99, -1, -1))], 30)


def test_a_longer_range_keeps_most_tasks():
    before, after = (stable([Axis("a", range(size)), rows("id", range(50))], 200) for size in (100, 101))
    assert len(set(before) & set(after)) >= 190


@pytest.mark.parametrize("axis", [rows("id", range(100)), Axis("id", range(100))], ids=["rows", "range"])
def test_every_candidate_has_an_even_chance_under_one_seed(axis):
    counts = Counter(value for value, _ in stable([axis, Axis("other", range(10**6))], 10_000))
    assert len(counts) == 100
    assert sum((count - 100) ** 2 / 100 for count in counts.values()) < 150  # Chi-squared, p about 0.001.


def test_dimensions_are_drawn_independently():
    counts = Counter(
        each[:2] for each in stable([rows("a", "xy"), rows("b", "xy"), Axis("c", range(10**6))], 4000)
    )
    assert all(850 < counts[pair] < 1150 for pair in product("xy", "xy"))


def test_an_astronomical_product_is_never_listed():
    axes = [Axis(str(number), range(10**18)) for number in range(10)] + [rows("id", range(5000))]
    assert len(set(stable(axes, 500))) == 500


@given(
    st.lists(st.integers(0, 2), min_size=1, max_size=4), st.lists(st.integers(0, 2), min_size=1, max_size=4)
)
def test_both_samplings_allow_the_same_corrections(first, second):
    axes = [Axis("a", first), Axis("a again", second, corrects=0)]
    pool = build_pool(axes, 100, "t", 0)
    assert set(islice(ranked(axes, "t", 0), pool.size)) == set(map(pool.binding, range(pool.size)))


def test_a_build_keeps_its_tasks_as_rows_and_budget_grow(starter):
    def task_ids(book_numbers, budget):
        fixtures = json.loads((starter.pack / "fixtures.json").read_text())
        more = [
            {"book_id": f"BK-{n}", "title": "T", "author": "A", "on_shelf": n % 2 == 0} for n in book_numbers
        ]
        (starter.pack / "fixtures.json").write_text(
            json.dumps(fixtures | {"books": fixtures["books"][:6] + more})
        )
        starter.build("expand", {"task_generation.tasks_per_category": budget})
        return {row["task_id"] for row in starter.rows("stage_cache/task_instances.parquet")}

    before = task_ids(range(200, 294), 60)
    assert len(before) == 120
    assert before < task_ids(range(200, 294), 90)
    assert len(before & task_ids([500, *range(200, 294)], 60)) >= 108


def test_choosing_a_sampling_does_not_turn_balancing_on(built_starter):
    assert not (built_starter.out / "stage_cache/balanced_tasks.parquet").exists()
    assert len(built_starter.rows()) == 20


def test_a_budget_beyond_the_limit_is_refused_at_once(starter):
    starter.edit("task_templates.yaml", "literal:[pizza, soup]", "range:{min: 1, max: 100000000000}")
    error = starter.refusal(overrides={"task_generation.tasks_per_category": 10**12})
    assert "order_food" in str(error)
    assert "more than 1,000,000 tasks" in str(error)


def test_too_many_slots_are_refused(starter):
    slots = "".join(
        f"    s{n}: {{source: 'literal:[7, 8]', visible_in_first_turn: false}}\n" for n in range(200)
    )
    starter.edit("task_templates.yaml", "    dish:", f"{slots}    dish:")
    assert "more than 200 slots" in str(starter.refusal())
    starter.edit("task_templates.yaml", "    s0:", "#")
    assert starter.build("expand", {"task_generation.sampling": "spread"}).funnel.steps["expanded"] == 20
