"""Whether a rewrite lets two values trade places, as `from A to B` does in `from B to A`.

No grammar is known, so the words beside a value tell its part. Where they tell nothing, its order does.
"""

import re
from itertools import combinations, pairwise
from typing import NamedTuple

from rules.generate.mentions import places

_WORD = re.compile(r"\w+")


class _Setting(NamedTuple):
    """Where a text first states a value, and the words on either side of each mention."""

    start: int
    cues: set[tuple[str, str]]


def has_swap(original: str, rewrite: str, values: list[str], language: str) -> bool:
    before, after = _settings(original, values, language), _settings(rewrite, values, language)
    # Those of `before` come in the original's order.
    for first, second in combinations([value for value in before if value in after], 2):
        if _kind(first) != _kind(second):
            continue
        # How many more of their own cues the two have than of each other's.
        lead = sum(
            len(after[one].cues & before[one].cues) - len(after[one].cues & before[other].cues)
            for one, other in ((first, second), (second, first))
        )
        if lead < 0 or (lead == 0 and after[second].start < after[first].start):
            return True
    return False


def _kind(value: str) -> tuple[bool, bool]:
    """A number, a word and a code cannot be taken for one another."""
    return any(map(str.isdigit, value)), any(map(str.isalpha, value))


def _settings(text: str, values: list[str], language: str) -> dict[str, _Setting]:
    mentions = places(text, values, language)
    edges = [0, *(edge for start, end, _ in mentions for edge in (start, end)), len(text)]
    gaps = [
        _WORD.findall(text[start:end].casefold()) for start, end in zip(edges[::2], edges[1::2], strict=True)
    ]
    settings: dict[str, _Setting] = {}
    for (start, _, value), (left, right) in zip(mentions, pairwise(gaps), strict=True):
        cues = settings.setdefault(value, _Setting(start, set())).cues
        cues.update(("left", word) for word in left[-1:])
        cues.update(("right", word) for word in right[:1])
    return settings
