"""Whether a text states a value, as a reader would see it."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache

_GROUPED = re.compile(r"(?<!\d)\d{1,3}(?:[., \u00a0\u202f]\d{3})+(?!\d)")
_SEPARATORS = (".", ",")
_SEPARATED = re.compile(r"\d+(?:[.,]\d+)+")
_NO_FRACTION = re.compile(r"[.,]00?")  # `50.00` is 50, while three zeros may be thousands.
# Scripts that put no space between words, or between a word and its particle.
_UNSPACED = {"CJK", "HIRAGANA", "KATAKANA", "KATAKANA-HIRAGANA", "HANGUL", "THAI", "LAO", "KHMER", "MYANMAR"}
# Languages in which `3,4` is two numbers.
_NO_DECIMAL_COMMA = re.compile("(en|zh|ja|ko|th|he|hi|bn|ta|te|ur|ms|fil|hinglish)([-_]|$)", re.IGNORECASE)


def states(text: str, value: object, language: str = "en") -> bool:
    """Case-sensitive. `500.000` states 500000, while `400` and `4.5` do not state 4."""
    return any(spans(text, str(value), language))


def spans(text: str, word: str, language: str = "en") -> Iterator[tuple[int, int]]:
    """The start and end of each place that states the word."""
    for start in occurrences(text, word, language):
        yield start, start + len(word)
    if word.isdigit():
        yield from (each.span() for each in _GROUPED.finditer(text) if re.sub(r"\D", "", each[0]) == word)


def places(text: str, words: Iterable[str], language: str) -> list[tuple[int, int, str]]:
    """The start, end and word of each mention, in order. Where two overlap, the longer wins."""
    likely = (word for word in words if word[-3:] in text)  # Only the end, since `1,300` states 1300.
    found = [(start - end, start, end, word) for word in likely for start, end in spans(text, word, language)]
    is_taken, chosen = bytearray(len(text)), []
    for _, start, end, word in sorted(found):
        if not any(is_taken[start:end]):
            is_taken[start:end] = b"\1" * (end - start)
            chosen.append((start, end, word))
    return sorted(chosen)


def occurrences(text: str, word: str, language: str = "en") -> Iterator[int]:
    """Where the word starts, with both of its ends clear."""
    start = text.find(word) if word else -1
    while start >= 0:
        end = start + len(word)
        before, after = _neighbours(text, start, end)
        is_cut = (before in _SEPARATORS or after in _SEPARATORS) and _cuts_decimal(text, start, end, language)
        if _is_clear(word[0], before) and _is_clear(word[-1], after) and not is_cut:
            yield start
        start = text.find(word, start + 1)


def names(text: str, name: str) -> bool:
    """Whether an identifier occurs with no word character on either side."""
    for start in occurrences(text, name):
        before, after = _neighbours(text, start, start + len(name))
        if _is_clear("_", before) and _is_clear("_", after):
            return True
    return False


def _neighbours(text: str, start: int, end: int) -> tuple[str, str]:
    return text[max(start - 1, 0) : start], text[end : end + 1]


def _is_clear(edge: str, neighbour: str) -> bool:
    if edge.isdigit():
        return not neighbour.isdigit()
    if not (edge.isalpha() or edge == "_") or not (neighbour.isalnum() or neighbour == "_"):
        return True
    scripts = {_script(edge), _script(neighbour)}
    return bool(scripts & _UNSPACED) or (len(scripts) == 2 and edge.isalpha() and neighbour.isalpha())


@cache
def _script(character: str) -> str:
    return unicodedata.name(character, "").removeprefix("HALFWIDTH ").partition(" ")[0]


def _cuts_decimal(text: str, start: int, end: int, language: str) -> bool:
    has_comma = not _NO_DECIMAL_COMMA.match(language)
    for number in _SEPARATED.finditer(text):
        separators = re.sub(r"\d", "", number[0])
        # With several separators it is a date, a version or a list, and its parts are numbers of their own.
        is_decimal = separators == "." or (separators == "," and has_comma)
        cuts = (start,) if _NO_FRACTION.fullmatch(text, end, number.end()) else (start, end)
        if is_decimal and any(number.start() < cut < number.end() for cut in cuts):
            return True
    return False
