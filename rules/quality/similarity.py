"""Linking each row to the closest earlier one that tests the same thing in nearly the same words."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from rules.grouping import grouped
from rules.quality.candidates import Candidates, Parts
from store.digests import Ref
from store.rule import Rule, Work

_CELLS = 1 << 23  # Of the similarity matrix, in memory at once.


class Link(Struct, frozen=True, array_like=True, gc=False):
    predecessor: int  # The index of a row.
    similarity: float


def _groups(pool: Candidates) -> Iterator[dict[str, list[int]]]:
    """Each set of rows that may duplicate one another, by text."""
    keys = {name: (kind.coverage, kind.capability_signature) for name, kind in pool.kinds.items()}
    for members in grouped(range(len(pool.rows)), lambda index: keys[pool.rows[index].template_id]).values():
        yield grouped(members, lambda index: pool.rows[index].text)


def _comparable(groups: list[dict[str, list[int]]]) -> list[str]:
    return sorted({text for group in groups if len(group) > 1 for text in group})


class TextsToEmbed(Rule[Ref[list[str]]], frozen=True):
    """Only those that have another to be compared with."""

    parts: Parts

    is_cheap = True

    def run(self, work: Work) -> Ref[list[str]]:
        return work.put(_comparable(list(_groups(Candidates.read(work, self.parts)))))


class LinkRows(Rule[Ref[list[Link | None]]], frozen=True):
    parts: Parts
    vectors: Ref[bytes]  # Of `TextsToEmbed`.
    eps: float

    def run(self, work: Work) -> Ref[list[Link | None]]:
        import numpy as np

        pool = Candidates.read(work, self.parts)
        groups = list(_groups(pool))
        places = {text: place for place, text in enumerate(_comparable(groups))}
        vectors = np.frombuffer(work.get(self.vectors), "<i2").reshape(len(places) or 1, -1)
        links: list[Link | None] = [None] * len(pool.rows)
        for group in groups:
            for first, *repeats in group.values():
                for index in repeats:
                    links[index] = Link(first, 1.0)
            if len(firsts := [rows[0] for rows in group.values()]) > 1:
                for later, earlier, cosine in _closest_earlier(vectors[[places[text] for text in group]]):
                    if cosine >= 1 - self.eps:
                        links[firsts[later]] = Link(firsts[earlier], round(cosine, 4))
        return work.put(links)


def _closest_earlier(vectors: Any) -> Iterator[tuple[int, int, float]]:
    """Compares every pair, a band of the matrix at a time."""
    import numpy as np

    vectors = vectors.astype(np.float32)
    lengths, height = np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), max(1, _CELLS // len(vectors))
    for start in range(1, len(vectors), height):
        end = min(start + height, len(vectors))
        cosines = vectors[start:end] @ vectors[:end].T
        cosines /= lengths[:end]
        cosines[:, start:][~np.tri(end - start, k=-1, dtype=bool)] = -np.inf
        closest = cosines.argmax(axis=1)
        best = np.minimum(cosines[np.arange(end - start), closest] / lengths[start:end], 1)
        yield from zip(range(start, end), closest.tolist(), best.tolist(), strict=True)
