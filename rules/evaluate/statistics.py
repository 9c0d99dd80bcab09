"""95% intervals for tasks that come in families.

Tasks of one template differ only in their slot values, so a model tends to pass or fail them together.
Each template is therefore one cluster, and what is estimated is the score on more templates like these.
"""

import math
from collections.abc import Collection

Cluster = tuple[float, int]  # A sum, and the number of its terms.
Interval = tuple[float, float]

Z = 1.959964
_T = (12.7062, 4.3027, 3.1824, 2.7764)  # Student's t for the fewest degrees of freedom.


def wilson(rate: float, count: float) -> Interval:
    spread = Z * Z / count
    centre, half = rate + spread / 2, math.sqrt(spread * (rate * (1 - rate) + spread / 4))
    return _rounded(max(0, (centre - half) / (1 + spread)), min(1, (centre + half) / (1 + spread)))


def rate_interval(clusters: Collection[Cluster]) -> Interval:
    """Wilson's interval at the number of independent tasks that these are worth (Korn and Graubard)."""
    count, rate, scatter = _moments(clusters)
    fewest = count / _worst_effect(clusters)
    if len(clusters) == 1:
        return wilson(rate, fewest)
    effect = _design_effect(clusters, scatter, count * rate * (1 - rate))
    return wilson(rate, max(fewest, count / effect * (Z / _student(len(clusters) - 1)) ** 2))


def difference_interval(gaps: Collection[Collection[float]]) -> Interval:
    """For the mean of two candidates' task-by-task differences, which are given by template."""
    if len(gaps) == 1:
        return (-1.0, 1.0)
    clusters = [(math.fsum(each), len(each)) for each in gaps]
    count, mean, scatter = _moments(clusters)
    spread = math.fsum((gap - mean) ** 2 for each in gaps for gap in each)
    effect = _design_effect(clusters, scatter, spread)
    # As Agresti and Min do, add one independent task's worth of disagreement. Candidates that agreed on
    # every template here may yet differ on the whole of the next.
    half = _student(len(gaps) - 1) * math.sqrt(effect * (spread + effect)) / count
    return _rounded(max(-1, mean - half), min(1, mean + half))


def all_pass(successes: int, trials: int, k: int) -> float:
    """The chance that k of a task's trials, drawn without replacement, all pass: its term of pass^k."""
    return math.comb(successes, k) / math.comb(trials, k)


def _moments(clusters: Collection[Cluster]) -> tuple[int, float, float]:
    """The number of terms, their mean, and the variance of their sum as the clusters show it."""
    count = sum(size for _, size in clusters)
    mean = math.fsum(total for total, _ in clusters) / count
    squares = math.fsum((total - mean * size) ** 2 for total, size in clusters)
    return count, mean, squares * len(clusters) / max(1, len(clusters) - 1)


def _worst_effect(clusters: Collection[Cluster]) -> float:
    """The design effect if every template were passed or failed whole."""
    return sum(size**2 for _, size in clusters) / sum(size for _, size in clusters)


def _design_effect(clusters: Collection[Cluster], scatter: float, spread: float) -> float:
    """How many tasks are worth one independent task. `spread` is the variance of the sum if all were.

    Results that hardly vary say little of how alike tasks are, so one task's weight goes to the worst case.
    """
    worst = _worst_effect(clusters)
    return min(worst, max(1, (scatter + worst) / (spread + 1)))


def _student(freedom: int) -> float:
    """The 97.5th percentile of Student's t. The series is good to 0.01 from five degrees of freedom."""
    if freedom <= len(_T):
        return _T[freedom - 1]
    terms = (
        (Z**3 + Z) / 4,
        (5 * Z**5 + 16 * Z**3 + 3 * Z) / 96,
        (3 * Z**7 + 19 * Z**5 + 17 * Z**3 - 15 * Z) / 384,
    )
    return Z + sum(term / freedom ** (power + 1) for power, term in enumerate(terms))


def _rounded(low: float, high: float) -> Interval:
    return round(float(low), 6), round(float(high), 6)
