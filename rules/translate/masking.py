"""Protected tokens: what the gold calls need is hidden from the translator, and put back afterwards."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from rules.canonical import canonical
from rules.generate.mentions import spans

TOKENS_CONTRACT = "bfcl-protected-tokens/1.0"
PREFIX = "__BFCL_PROTECTED_"
PLACEHOLDER = re.compile(PREFIX + r"([0-9]{6})__")

_IDENTIFIER = re.compile(r"[_.0-9]|[a-z][A-Z]")  # What no ordinary word has.
_BESIDE_A_DIGIT = re.compile(rf"\d{PLACEHOLDER.pattern}|{PLACEHOLDER.pattern}\d")


class Masked(NamedTuple):
    text: str
    hidden: tuple[str, ...]  # By the number of the placeholder.

    def restored(self, translation: str) -> str:
        return PLACEHOLDER.sub(lambda found: self.hidden[int(found[1])], translation)


def mask(text: str, tokens: Iterable[str], language: str) -> Masked:
    """Where tokens overlap, the longest wins."""
    likely = (token for token in tokens if token[-3:] in text)  # Only the end, since `1,300` states 1300.
    found = sorted(
        (start - end, start, end) for token in likely for start, end in spans(text, token, language)
    )
    is_taken, chosen = bytearray(len(text)), []
    for _, start, end in found:
        if not any(is_taken[start:end]):
            is_taken[start:end] = b"\1" * (end - start)
            chosen.append((start, end))
    pieces, hidden, position = [], list[str](), 0
    for start, end in sorted(chosen):
        pieces.append(f"{text[position:start]}{PREFIX}{len(hidden):06}__")
        hidden.append(text[start:end])
        position = end
    return Masked("".join(pieces) + text[position:], tuple(hidden))


def prose(text: str) -> str:
    return PLACEHOLDER.sub(" ", text)


def placeholder_fault(source: str, translation: str) -> str | None:
    """Their order is free, since grammars differ."""
    wanted, found = (
        Counter(each[0] for each in PLACEHOLDER.finditer(text)) for text in (source, translation)
    )
    if lost := wanted - found:
        return f"loses the placeholder {min(lost)}"
    if added := found - wanted:
        return f"has the placeholder {min(added)} once too often"
    if "bfcl_protected" in prose(translation).lower():
        return "has a placeholder that is altered"
    if _BESIDE_A_DIGIT.search(translation) and not _BESIDE_A_DIGIT.search(source):
        return "joins a digit to a placeholder"
    return None


def tokens_by_row(batch: Any) -> list[set[str]]:
    """The values and identifiers of each row's gold calls, and the keys of the fixture rows that it binds."""
    calls, refs = batch["expected_tool_calls"].to_pylist(), batch["fixture_refs"].to_pylist()
    found = [{_fixture_key(ref) for ref in each} for each in refs]
    for tokens, made in zip(found, calls, strict=True):
        for call in made:
            tokens.update(_identifiers([call["function_name"]]))
            tokens.update(*(_argument_tokens(*argument) for argument in call["arguments"]))
    return found


def is_distinctive(token: str) -> bool:
    """Whether no honest translation would come upon it, as one may upon `2` or `Express`."""
    return len(token) > 3 and not token.replace(" ", "").isalpha()


@lru_cache(1 << 14)
def _fixture_key(ref: str) -> str:
    return str(json.loads(ref)[1])


@lru_cache(1 << 14)
def _argument_tokens(name: str, value: str) -> tuple[str, ...]:
    return tuple(filter(None, _tokens_in({name: json.loads(value)})))


def _tokens_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from _identifiers(value)
        value = list(value.values())
    if isinstance(value, list):
        yield from (token for item in value for token in _tokens_in(item))
    else:
        yield value.strip() if isinstance(value, str) else canonical(value)


def _identifiers(names: Iterable[str]) -> Iterator[str]:
    """A name such as `date` or `size` is a word as well, and in a sentence it is the word."""
    return filter(_IDENTIFIER.search, names)
