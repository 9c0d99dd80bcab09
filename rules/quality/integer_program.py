"""A minimisation over integers, solved by HiGHS within a limit of work that is the same on every machine."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import highspy
import numpy as np

Terms = Mapping[int, int]  # Coefficients, by variable.

# The limit of work. One of time would make the rows depend on the machine.
MOST_NODES = 2_000
CORE = 4_000  # How many yes-or-no variables a search starts with.

_OPTIONS = {"output_flag": False, "mip_rel_gap": 0.0, "mip_abs_gap": 0.5}
_FINISHED = (highspy.HighsModelStatus.kOptimal, highspy.HighsModelStatus.kInfeasible)


def total(variables: Iterable[int], coefficient: int = 1) -> dict[int, int]:
    return dict.fromkeys(variables, coefficient)


class IntegerProgram:
    def __init__(self) -> None:
        self.values: list[int] = []  # The last solution found.
        self.is_proven = True  # Whether no search was cut short by the limit of work.
        self._uppers: list[float] = []
        self._is_integer: list[bool] = []
        self._constraints: list[tuple[Terms, float, float]] = []

    def variable(self, most: float = math.inf, *, is_integer: bool = True) -> int:
        """A number from zero up. One that the others make whole need not be an integer."""
        self._uppers.append(most)
        self._is_integer.append(is_integer)
        return len(self._uppers) - 1

    def require(self, terms: Terms, least: float = -math.inf, most: float = math.inf) -> None:
        self._constraints.append((terms, least, most))

    def minimise(self, costs: Terms) -> int | None:
        """The least cost, or None if there is no solution."""
        highs = self._highs(costs)
        is_solved = self._search(highs) if self._uppers.count(1) <= CORE else self._search_core(highs)
        if not is_solved:
            return None
        self.values = np.round(highs.getSolution().col_value).astype(int).tolist()
        return sum(cost * self.values[variable] for variable, cost in costs.items())

    def _search(self, highs: Any) -> bool:
        is_solved = _run(highs, solve_relaxation=False, presolve="on", solver="choose")
        self.is_proven &= highs.getModelStatus() in _FINISHED
        return is_solved

    def _search_core(self, highs: Any) -> bool:
        """Solve over fractions, fix the variables that this leaves in least doubt, and search the rest."""
        if not _run(highs, solve_relaxation=True, presolve="off", solver="ipx"):
            self.is_proven &= highs.getModelStatus() in _FINISHED
            return False
        relaxed, bound = highs.getSolution(), highs.getObjectiveValue()
        values, regrets = np.round(relaxed.col_value, 6), np.abs(relaxed.col_dual).round(6)
        decided = np.flatnonzero((values % 1 == 0) & (np.array(self._uppers) == 1))
        # Ties are scattered, so that every part of the problem keeps some freedom.
        decided = decided[np.lexsort((decided * 2654435761 % 2**32, regrets[decided]))]
        for fixed in (decided[CORE:], decided[8 * CORE :]):
            highs.changeColsBounds(len(decided), decided, np.zeros(len(decided)), np.ones(len(decided)))
            highs.changeColsBounds(len(fixed), fixed, values[fixed], values[fixed])
            if self._search(highs):
                # Moving a fixed variable costs at least its regret, and a better solution saves at least 1.
                gap = highs.getObjectiveValue() - bound
                self.is_proven &= bool(gap < regrets[fixed].min(initial=math.inf) + 0.999)
                return True
        self.is_proven &= not len(fixed)
        return False

    def _highs(self, costs: Terms) -> Any:
        highs, width = highspy.Highs(), len(self._uppers)
        for name, value in (_OPTIONS | {"mip_max_nodes": MOST_NODES}).items():
            highs.setOptionValue(name, value)
        highs.addVars(width, np.zeros(width), self._uppers)
        highs.changeColsIntegrality(width, np.arange(width), np.array(self._is_integer, np.uint8))
        highs.changeColsCost(len(costs), list(costs), list(costs.values()))
        terms, lowers, uppers = zip(*self._constraints, strict=True)
        starts = np.cumsum([0, *map(len, terms)])
        variables = [variable for each in terms for variable in each]
        coefficients = [coefficient for each in terms for coefficient in each.values()]
        highs.addRows(len(terms), lowers, uppers, len(variables), starts[:-1], variables, coefficients)
        return highs


def _run(highs: Any, **options: object) -> bool:
    for name, value in options.items():
        highs.setOptionValue(name, value)
    highs.run()
    return bool(highs.getInfo().primal_solution_status == highspy.kSolutionStatusFeasible)
