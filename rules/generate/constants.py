"""The values that a template writes into its calls itself, and that its wording may state without a slot."""

import re
from collections.abc import Iterator
from typing import Any

from rules.generate.mentions import states
from rules.generate.state_machine import Plan, is_marker


def constants_of(plan: Plan) -> list[str]:
    """A flag that is set counts by its name, since a user says `fragile` and not `true`."""
    return list(dict.fromkeys(word for call in plan.calls for word in _words(call.args)))


def stated_constants(constants: list[str], text: str, language: str) -> list[str]:
    """As the text spells them: `next day` states `NEXT_DAY`. A single letter counts only in its own case."""
    stated = []
    for constant in constants:
        loose = re.escape(constant).replace("_", "[_ ]")
        spellings = [constant, *re.findall(loose, text, re.IGNORECASE)] if len(constant) > 1 else [constant]
        stated += [each for each in spellings if states(text, each, language)][:1]
    return stated


def _words(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _words(item)
    elif isinstance(value, dict) and not is_marker(value):
        for name, child in value.items():
            yield from [name] if child is True else _words(child)
    elif type(value) in (str, int, float) and str(value).strip():
        yield str(value)
