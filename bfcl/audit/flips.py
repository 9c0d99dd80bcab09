"""How two evaluations differ, task by task."""

import math
from collections import defaultdict

from msgspec import Struct

from bfcl.audit import tables
from bfcl.audit.inputs import InputChange, input_changes
from bfcl.audit.releases import Evaluation
from rules.evaluate.statistics import Interval, difference_interval
from store.errors import Error


class Flip(Struct, frozen=True):
    """`before` and `after` are the shares of the task's trials that passed."""

    task_id: str
    before: float
    after: float
    reason: str | None  # Why it failed, on the side where it did worse.


class Paired(Struct, frozen=True):
    """One candidate against another, on the tasks that both were scored on.

    `p_value` is McNemar's exact test, which takes tasks to be independent. `interval_95` allows for the
    likeness of one template's tasks, so it is the one that `is_significant` goes by.
    """

    before: str
    after: str
    task_count: int
    unpaired: int
    rate_before: float
    rate_after: float
    difference: float
    interval_95: Interval
    p_value: float
    is_significant: bool
    fixed: list[Flip]
    broken: list[Flip]


class EvaluationDiff(Struct, frozen=True, tag="evaluations", tag_field="kind"):
    before: str
    after: str
    inputs: list[InputChange]
    candidates: list[Paired]


class _Outcome(Struct, gc=False):
    template_id: str
    passed: int = 0
    trials: int = 0
    reason: str | None = None
    is_scored: bool = True

    @property
    def share(self) -> float:
        return self.passed / self.trials


def compare_evaluations(before: Evaluation, after: Evaluation) -> EvaluationDiff:
    old, new = _outcomes(before), _outcomes(after)
    aliases = [(alias, alias) for alias in new if alias in old] or [(a, b) for a in old for b in new]
    pairs = [found for a, b in aliases if (found := _paired(a, b, old[a], new[b]))]
    if not pairs:
        raise Error.at(after.place(after.table), "has no scored task in common with the other evaluation")
    return EvaluationDiff(before.id, after.id, input_changes(before, after), pairs)


def mcnemar(fixed: int, broken: int) -> float:
    """The chance of so uneven a split, either way, if a flip were as likely to go up as down."""
    flips = fixed + broken
    whole = math.lgamma(flips + 1) - flips * math.log(2)
    terms = (whole - math.lgamma(k + 1) - math.lgamma(flips - k + 1) for k in range(min(fixed, broken) + 1))
    return min(1.0, 2 * math.fsum(map(math.exp, terms)))


def _outcomes(evaluation: Evaluation) -> dict[str, dict[str, _Outcome]]:
    """By candidate, then task."""
    columns = "candidate_alias", "task_id", "template_id", "task_success", "failure_reason"
    found: defaultdict[str, dict[str, _Outcome]] = defaultdict(dict)
    table = tables.read(evaluation, evaluation.table, *columns)
    for alias, task_id, template_id, success, reason in zip(*table.to_pydict().values(), strict=True):
        outcome = found[alias].setdefault(task_id, _Outcome(template_id))
        outcome.trials += 1
        outcome.passed += bool(success)
        outcome.reason = outcome.reason or reason
        outcome.is_scored &= success is not None
    return found


def _paired(first: str, second: str, old: dict[str, _Outcome], new: dict[str, _Outcome]) -> Paired | None:
    both = [each for each in new if each in old and old[each].is_scored and new[each].is_scored]
    if not both:
        return None
    gaps: defaultdict[str, list[float]] = defaultdict(list)
    fixed, broken = list[Flip](), list[Flip]()
    for task_id in both:
        before, after = old[task_id], new[task_id]
        gaps[after.template_id].append(gap := after.share - before.share)
        if gap:
            flips, worse = (fixed, before) if gap > 0 else (broken, after)
            flips.append(Flip(task_id, before.share, after.share, worse.reason))
    rates = [math.fsum(side[each].share for each in both) / len(both) for side in (old, new)]
    low, high = difference_interval(gaps.values())
    return Paired(
        before=first,
        after=second,
        task_count=len(both),
        unpaired=len(old.keys() | new.keys()) - len(both),
        rate_before=rates[0],
        rate_after=rates[1],
        difference=rates[1] - rates[0],
        interval_95=(low, high),
        p_value=mcnemar(len(fixed), len(broken)),
        is_significant=low > 0 or high < 0,
        fixed=fixed,
        broken=broken,
    )
