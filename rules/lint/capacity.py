"""How many different tasks each category has room for."""

import math

from msgspec import Struct

from rules.generate.expand import Bindings, Space
from rules.generate.pool import Axis, Others
from rules.lint.findings import Finding, in_pack
from store.rule import Rule, Work


class Capacity(Struct, frozen=True):
    category: str
    capacity: int
    budget: int

    def findings(self) -> list[Finding]:
        cause = f"the category {self.category} has room for only {self.capacity:,} of {self.budget:,} tasks"
        mend = "Add rows, values or templates, or lower task_generation.tasks_per_category."
        is_short = self.capacity < self.budget
        return [in_pack("short_category", "templates", self.category, cause, mend)] if is_short else []


class MeasureCapacity(Rule[int], frozen=True):
    """Exact below the budget. Above it, a correction is taken to have as many options for every value."""

    space: Space

    def run(self, work: Work) -> int:
        bindings = Bindings.read(self.space, work)
        size, axes = bindings.pool().size, bindings.axes
        if size < self.space.budget:
            return size
        return max(size, math.prod(_options(each, axes) for each in axes))


def _options(axis: Axis, axes: list[Axis]) -> int:
    repeats = [] if axis.corrects is None else Others(axis.values).gaps(axes[axis.corrects].values[0])
    return len(axis.values) - len(repeats)
