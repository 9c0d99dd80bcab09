"""Whether a reply can stand for its text at all. How well it does is for the metrics to say."""

import re
from collections import Counter
from collections.abc import Collection

from rules.generate.mentions import states
from rules.generate.rewrites import NUMBER, is_garbled
from rules.translate.masking import PLACEHOLDER, prose

LOST_NUMBER = "loses the number"

_GROWTH = 8  # Chinese grows about fourfold in German. Much more than that is a model running on.
# Once values are put back, these would run together into another value.
_JOINED = re.compile(rf"\d{PLACEHOLDER.pattern}|{PLACEHOLDER.pattern}(\d|{PLACEHOLDER.pattern})")
_GROUP_SEPARATOR = re.compile(r"(?<=\d)[., \u00a0\u202f](?=\d{3}(?!\d))")
_LEADING_ZEROS = re.compile(r"(?<!\d)(?<!\d[.,])0+(?=\d)")


def fault_of(origin: str, translation: str, tokens: Collection[str]) -> str | None:
    if not translation:
        return 'is blank, or is not {"translation": "..."}'
    if len(translation) > _GROWTH * len(origin) + 200:
        return "is far longer than the text"
    if is_garbled(origin, translation):
        return "holds a control or replacement character"
    if fault := placeholder_fault(origin, translation):
        return fault
    if not has_word(translation):
        return "has no word"
    words = prose(translation)
    if any(token in words and states(words, token) and token not in origin for token in tokens):
        return "spells out a protected value"
    return None


def has_word(text: str) -> bool:
    return any(character.isalpha() for character in prose(text))


def placeholder_fault(origin: str, translation: str) -> str | None:
    """Their order is free, since grammars differ."""
    wanted, found = (
        Counter(each[0] for each in PLACEHOLDER.finditer(text)) for text in (origin, translation)
    )
    if lost := wanted - found:
        return f"loses the placeholder {min(lost)}"
    if added := found - wanted:
        return f"has the placeholder {min(added)} once too often"
    if "bfcl_protected" in prose(translation).lower():
        return "has a placeholder that is altered"
    if _JOINED.search(translation) and not _JOINED.search(origin):
        return "joins a digit or another placeholder to a placeholder"
    return None


def number_fault(origin: str, translation: str) -> str | None:
    """Gold may rest on a number that is no argument, such as today's date, and no metric would miss it."""
    found = _readings(prose(translation))
    for number in NUMBER.findall(prose(origin)):
        if not any(wanted in text for wanted in _readings(number) for text in found):
            return f"{LOST_NUMBER} {number}, which must stay as it is written"
    return None


def _readings(text: str) -> list[str]:
    """Its runs of digits, with thousands apart and joined. So `2027年3月1日` has 2027-03-01."""
    plain = re.sub(r"\d", lambda digit: str(int(digit[0])), text)  # Every script has its own.
    runs = (
        re.findall(r"\d+", _LEADING_ZEROS.sub("", each)) for each in (plain, _GROUP_SEPARATOR.sub("", plain))
    )
    return [f" {' '.join(each)} " for each in runs]
