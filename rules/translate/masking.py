"""Hiding protected tokens from the translator, and putting them back afterwards."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from rules.generate.mentions import places

PREFIX = "__BFCL_PROTECTED_"
PLACEHOLDER = re.compile(PREFIX + r"([0-9]{6})__")


class Masked(NamedTuple):
    text: str
    hidden: tuple[str, ...]  # By the number of the placeholder.

    def restored(self, translation: str) -> str:
        return PLACEHOLDER.sub(lambda found: self.hidden[int(found[1])], translation)


def mask(text: str, tokens: Iterable[str], language: str) -> Masked:
    """`1,300` comes back as 1300: in German it would be 1.3."""
    pieces, hidden, position = [], list[str](), 0
    for start, end, token in places(text, tokens, language):
        pieces.append(f"{text[position:start]}{PREFIX}{len(hidden):06}__")
        hidden.append(token)
        position = end
    return Masked("".join(pieces) + text[position:], tuple(hidden))


def prose(text: str) -> str:
    return PLACEHOLDER.sub(" ", text)
