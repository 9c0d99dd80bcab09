"""The pool of a template: up to a budget of bindings, spread evenly over its slots' candidates.

Each dimension extends the bindings of the one before. A layer is a function from an index to a binding,
so neither the product of the options nor the bindings that go unused are ever built.
"""

import hashlib
import math
from bisect import bisect_right
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any

from rules.canonical import canonical

Binding = tuple[int, ...]  # For each dimension, the index of a candidate.
Permutation = Callable[[int], int]


@dataclass(frozen=True)
class Axis:
    name: str
    values: Sequence[Any]
    rows: Sequence[str] = ()  # For fixtures: the row of each value.
    corrects: int | None = None  # For a correction: the position of the dimension whose value it replaces.


@dataclass(frozen=True)
class Pool:
    size: int
    binding: Callable[[int], Binding]


def build_pool(axes: list[Axis], budget: int, template_id: str, random_seed: int) -> Pool:
    pool = Pool(1, lambda _: ())
    for position in range(len(axes)):
        material = canonical({"template_id": template_id, "seed": random_seed, "position": position})
        pool = _extend(pool, axes, position, budget, material)
    if not (corrections := corrections_of(axes)):
        return pool
    changing = [
        binding
        for binding in map(pool.binding, range(pool.size))
        if any(axes[new].values[binding[new]] != axes[old].values[binding[old]] for new, old in corrections)
    ]
    return Pool(len(changing), changing.__getitem__)


def corrections_of(axes: list[Axis]) -> list[tuple[int, int]]:
    """The position of each correction, and of the dimension whose value it replaces."""
    return [(position, axis.corrects) for position, axis in enumerate(axes) if axis.corrects is not None]


def combinations(axes: list[Axis]) -> int:
    """How many bindings there are, if a correction may repeat the value that it replaces."""
    return math.prod(len(axis.values) for axis in axes)


def permutation(size: int, material: str) -> Permutation:
    """A seeded walk over `range(size)`: a start, and a step that is coprime with the size."""
    if size <= 1:
        return lambda index: index
    digest = hashlib.sha256(material.encode()).digest()
    start, step = int.from_bytes(digest[:8], "big") % size, int.from_bytes(digest[8:16], "big") % size or 1
    while math.gcd(step, size) != 1:
        step += 1
    return lambda index: (start + index * step) % size


def _extend(pool: Pool, axes: list[Axis], position: int, budget: int, material: str) -> Pool:
    visit = permutation(pool.size, f'{{"kind":"combinations","seed":{material}}}')

    def drawn(parent: int, count: int, turn: int) -> int:
        return permutation(count, f'{{"combination":{parent},"kind":"candidates","seed":{material}}}')(turn)

    axis = axes[position]
    if axis.corrects is not None:
        return _correct(pool, axis, axes[axis.corrects], budget, visit, drawn)
    count, binding = len(axis.values), cache(pool.binding) if pool.size < budget else pool.binding
    if pool.size * count <= budget:
        return Pool(pool.size * count, lambda index: (*binding(index // count), index % count))

    def sampled(index: int) -> Binding:
        turn, visited = divmod(index, pool.size)
        return (*binding(parent := visit(visited)), drawn(parent, count, turn))

    return Pool(budget, sampled)


def _correct(
    pool: Pool, axis: Axis, old: Axis, budget: int, visit: Permutation, drawn: Callable[[int, int, int], int]
) -> Pool:
    """A correction's options leave out the value that it replaces, so their number varies by binding."""
    assert axis.corrects is not None
    parents = [pool.binding(index) for index in range(pool.size)]
    others = Others(axis.values)
    gaps = [others.gaps(old.values[parent[axis.corrects]]) for parent in parents]
    counts = [len(axis.values) - len(each) for each in gaps]
    if sum(counts) <= budget:
        picks = [(parent, option) for parent, count in enumerate(counts) for option in range(count)]
    else:
        order = [visit(index) for index in range(pool.size)]
        rounds = ((parent, turn) for turn in range(max(counts)) for parent in order if turn < counts[parent])
        picks = [(parent, drawn(parent, counts[parent], turn)) for parent, turn in islice(rounds, budget)]
    bindings = [(*parents[parent], option + bisect_right(gaps[parent], option)) for parent, option in picks]
    return Pool(len(bindings), bindings.__getitem__)


class Others:
    """Finds the candidates that differ from a value without listing them."""

    def __init__(self, values: Sequence[Any]) -> None:
        self._values = values
        self._gaps: dict[Hashable, list[int]] = {}
        for index, value in () if isinstance(values, range) else enumerate(values):
            gaps = self._gaps.setdefault(_key(value), [])
            gaps.append(index - len(gaps))

    def gaps(self, value: Any) -> list[int]:
        """For each candidate that equals the value, how many others precede it. None if all equal it."""
        if isinstance(self._values, range):
            gaps = [self._values.index(value)] if value in self._values else []
        else:
            gaps = self._gaps.get(_key(value), [])
        return gaps if len(gaps) < len(self._values) else []


def _key(value: Any) -> Hashable:
    """Equal where the values are equal by Python's `==`."""
    if isinstance(value, dict):
        return frozenset((name, _key(child)) for name, child in value.items())
    return tuple(map(_key, value)) if isinstance(value, list) else value
