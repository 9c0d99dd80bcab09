"""Whether a model's rewrite of the user's turns still asks for the same thing, and for nothing more."""

import json
import re
from collections.abc import Iterator
from typing import Any

from rules.generate.constants import stated_constants
from rules.generate.guards import Guards, Violation
from rules.generate.mentions import states
from rules.generate.swaps import has_swap
from rules.generate.tasks import Task

NUMBER = re.compile(r"\d+(?:[.,:/-]\d+)*")

_SPACED_GROUPS = re.compile(r"(?<![\d.,:/-])\d{1,3}(?:[ \u00a0\u202f]\d{3})+(?![.,:/-]?\d)")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*")
_CODE = re.compile(r"[A-Z]{2,}[-_][A-Z0-9_-]*[A-Z0-9]")
_PRECEDENCE = ("must_preserve", "must_omit", "must_not_mention")
_GARBLED = re.compile("[\x00-\x08\x0e-\x1f\ufffd]")


def rewrite_violations(
    guards: Guards, constants: list[str], task: Task, original: list[str], rewrite: list[str]
) -> list[Violation]:
    """The first names the rejection."""
    if len(rewrite) != len(original):
        return [_shape("user_turn_count_changed")]
    if not all(rewrite):
        return [_shape("empty_user_turn")]
    if rewrite == [turn.strip() for turn in original]:
        return [_shape("unchanged_surface")]
    if is_garbled("".join(original), "".join(rewrite)):
        return [_shape("garbled_user_turn")]
    found = guards.violations(task, rewrite)
    found += [each for each in dict.fromkeys(_mistimed(guards, task, original, rewrite)) if each not in found]
    found += _lost_constants(constants, original, rewrite, guards.language)
    found.sort(key=lambda violation: _PRECEDENCE.index(violation.guard))
    found += _novel_literals("\n".join(original), "\n".join(rewrite))
    return found or _swaps(constants, task, original, rewrite, guards.language)


def is_garbled(original: str, rewrite: str) -> bool:
    """Whether a model has brought in a control or replacement character."""
    return not set(_GARBLED.findall(rewrite)) <= set(original)


def repeated() -> Violation:
    return _shape("duplicate_variant_surface")


def leaked_results(
    original: list[str], rewrite: list[str], results: list[str], language: str
) -> list[Violation]:
    """Values that only the tools know, and that the rewrite has the user say."""
    before, after = "\n".join(original), "\n".join(rewrite)
    values = dict.fromkeys(str(value) for result in results for value in _scalars(json.loads(result)))
    leaked = [
        value for value in values if states(after, value, language) and not states(before, value, language)
    ]
    return [Violation("expected_result_leakage", phrase=value) for value in leaked if value.strip()]


def _shape(reason: str) -> Violation:
    return Violation("semantic_shape", phrase=reason)


def _mistimed(guards: Guards, task: Task, original: list[str], rewrite: list[str]) -> Iterator[Violation]:
    """Gold acts on a hidden or corrected value once the original gives it, so it must come in that turn."""

    def first(turns: list[str], value: Any) -> int:
        return next((n for n, turn in enumerate(turns) if states(turn, value, guards.language)), len(turns))

    for slot, initial in sorted(task.slots_initial.items()):
        is_hidden = slot in guards.omitted
        for value in [initial, *task.corrections(slot)] if is_hidden else task.corrections(slot):
            due, given = first(original, value), first(rewrite, value)
            if given < due and (is_hidden or due < len(original)):
                yield Violation("must_omit", slot)
            elif due < given < len(rewrite) and slot in guards.preserved:
                yield Violation("must_preserve", slot)


def _lost_constants(
    constants: list[str], original: list[str], rewrite: list[str], language: str
) -> Iterator[Violation]:
    """Gold may use one as soon as the original has stated it."""
    for constant in constants:
        due = next(
            (n for n, turn in enumerate(original) if stated_constants([constant], turn, language)), None
        )
        if due is not None and not stated_constants([constant], "\n".join(rewrite[: due + 1]), language):
            yield Violation("must_preserve", phrase=constant)


def _swaps(
    constants: list[str], task: Task, original: list[str], rewrite: list[str], language: str
) -> list[Violation]:
    bound = [
        str(value)
        for slot, initial in task.slots_initial.items()
        for value in (initial, *task.corrections(slot))
    ]
    for before, after in zip(original, rewrite, strict=True):
        if has_swap(before, after, bound + stated_constants(constants, before, language), language):
            return [_shape("values_swapped")]
    return []


def _novel_literals(original: str, rewrite: str) -> Iterator[Violation]:
    known = {_amount(number) for text in (original, _closed_up(original)) for number in NUMBER.findall(text)}
    # `12 500` may be one number or two: it is novel only if it is so both ways.
    readings = [
        [each for each in NUMBER.findall(text) if _amount(each) not in known]
        for text in (rewrite, _closed_up(rewrite))
    ]
    codes = [code for code in _CODE.findall(rewrite) if code not in original]
    yield from (
        Violation("novel_literal", phrase=each) for each in dict.fromkeys(min(readings, key=len) + codes)
    )


def _closed_up(text: str) -> str:
    return _SPACED_GROUPS.sub(lambda match: re.sub(r"\D", "", match[0]), text)


def _amount(number: str) -> tuple[str, ...]:
    """Separators may change but not move: `1,000` is `1000`, while `1.50` is not `150`."""
    runs = re.findall(r"\d+", number)
    return ("".join(runs),) if _THOUSANDS.fullmatch(number) else tuple(runs)


def _scalars(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _scalars(child)
    elif not isinstance(value, bool | None):
        yield value
