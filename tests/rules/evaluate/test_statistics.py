import random
from operator import sub

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rules.evaluate.statistics import all_pass, difference_interval, rate_interval, wilson

CLUSTERS = st.lists(
    st.integers(1, 50).flatmap(lambda size: st.tuples(st.integers(0, size), st.just(size))), min_size=1
)


def width(interval):
    return interval[1] - interval[0]


def test_wilson_matches_a_published_example():
    assert wilson(81 / 263, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)  # Newcombe 1998.


def test_tasks_that_fail_by_the_template_count_as_their_templates():
    whole, mixed = [(100, 100), (0, 100)] * 10, [(50, 100)] * 20
    assert rate_interval(whole) == wilson(0.5, 20)
    assert width(wilson(0.5, 2000)) < width(rate_interval(mixed)) < width(wilson(0.5, 1000))


@given(CLUSTERS)
def test_an_interval_holds_the_rate_and_is_never_narrower_than_for_independent_tasks(clusters):
    count = sum(size for _, size in clusters)
    rate = sum(passed for passed, _ in clusters) / count
    low, high = rate_interval(clusters)
    assert 0 <= low <= round(rate, 6) <= high <= 1
    assert high - low >= width(wilson(rate, count)) - 2e-6


@pytest.mark.parametrize(("alpha", "beta"), [(0.3, 0.3), (2, 0.4), (20, 5)])
@pytest.mark.parametrize("templates", [5, 18])
def test_intervals_cover_the_truth_about_95_times_in_100(alpha, beta, templates):
    draw, rates, gaps = random.Random(1), 0, 0

    def passes():
        chance = draw.betavariate(alpha, beta)
        return [draw.random() < chance for _ in range(20)]

    for _ in range(300):
        low, high = rate_interval([(sum(passes()), 20) for _ in range(templates)])
        rates += low <= alpha / (alpha + beta) <= high
        low, high = difference_interval([list(map(sub, passes(), passes())) for _ in range(templates)])
        gaps += low <= 0 <= high
    assert min(rates, gaps) / 300 >= 0.92


@pytest.mark.parametrize("share", [0.03, 0.1, 0.3])
def test_a_difference_that_lies_in_a_few_whole_templates_is_covered_too(share):
    draw = random.Random(1)
    intervals = [difference_interval([[draw.random() < share] * 10 for _ in range(18)]) for _ in range(300)]
    assert sum(low <= share <= high for low, high in intervals) / 300 >= 0.92


def test_two_templates_prove_no_difference_but_a_small_one_in_every_template_shows():
    assert difference_interval([[1] * 100] * 2)[0] < 0
    assert difference_interval([[1] * 3 + [0] * 97] * 18)[0] > 0


def test_pass_hat_k_is_the_chance_that_k_trials_all_pass():
    assert [all_pass(3, 4, k) for k in (1, 2, 3, 4)] == [0.75, 0.5, 0.25, 0]
