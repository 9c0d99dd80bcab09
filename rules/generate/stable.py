"""`sampling: stable`: an order of bindings that depends on no budget, and hardly on any one candidate.

Ranking the whole product by hash would mean listing it. Instead, numbered draws each take one candidate of
every dimension by consistent hashing, and a binding ranks by the first draw that gives it. Every candidate
is as likely to win a draw as any other, and a new one changes only the draws that it wins.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count

from rules.canonical import canonical
from rules.generate.pool import Axis, Binding, Others, corrections_of

_FIRST_BLOCK = 256
_WORD = 1 << 64


def ranked(axes: list[Axis], template_id: str, random_seed: int) -> Iterator[Binding]:
    """Distinct bindings, best first. Ask for no more than there are."""
    corrections = [(new, old, Others(axes[new].values)) for new, old in corrections_of(axes)]

    def is_allowed(binding: Binding) -> bool:
        changes = []
        for new, old, others in corrections:
            value = axes[old].values[binding[old]]
            changes.append(axes[new].values[binding[new]] != value)
            if not changes[-1] and others.gaps(value):
                return False
        return any(changes) or not corrections

    draws = [_draws(axis, canonical([template_id, random_seed, axis.name])) for axis in axes]
    seen: set[Binding] = set()
    for binding in zip(*draws, strict=True):
        if binding not in seen and is_allowed(binding):
            seen.add(binding)
            yield binding


def _draws(axis: Axis, salt: str) -> Iterator[int]:
    if isinstance(axis.values, range):
        yield from (_jump(_hash(f"{salt}{draw}") % _WORD, len(axis.values)) for draw in count())
    keys = list(_distinct(axis.rows or [canonical(value) for value in axis.values]))
    # Blocks double, so the candidates are hashed only a few times whatever the budget.
    for block in count():
        yield from _winners([_hash(f"{salt}{block}{key}") for key in keys], _FIRST_BLOCK << block)


def _winners(hashes: list[int], size: int) -> list[int]:
    """The candidate of each draw of a block. Each walks the draws its own way, and the first there wins."""
    order = sorted(range(len(hashes)), key=hashes.__getitem__)
    walks = [(index, hashes[index] % size, (hashes[index] >> 64) % size | 1) for index in order]
    winners, unwon, turn = [-1] * size, size, 0
    while unwon:  # An odd step reaches every draw, as the size is a power of two.
        for index, start, step in walks:
            if winners[draw := (start + turn * step) % size] < 0:
                winners[draw] = index
                unwon -= 1
        turn += 1
    return winners


def _jump(state: int, size: int) -> int:
    """Lamping and Veach's jump consistent hash. It lists nothing, and suits a range that grows at its end."""
    index = following = 0
    while following < size:
        index, state = following, (state * 6364136223846793005 + 1442695040888963407) % _WORD
        following = (index + 1) * _WORD // (state + 1)
    return index


def _distinct(keys: Sequence[str]) -> Iterator[str]:
    """Equal keys would walk together, and the second could never win."""
    earlier: Counter[str] = Counter()
    for key in keys:
        yield f":{earlier[key]}:{key}"
        earlier[key] += 1


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest())
