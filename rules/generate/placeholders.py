"""`{name}` in wording and in call arguments."""

import re
from collections.abc import Callable
from typing import Any

PLACEHOLDER = re.compile(r"\{([A-Za-z_][A-Za-z0-9_]*)\}")

Lookup = Callable[[str], Any]


def fill_text(text: str, lookup: Lookup) -> str:
    """One pass: what is inserted is not scanned again, and other braces are plain text."""
    return PLACEHOLDER.sub(lambda match: str(lookup(match[1])), text)


def fill_string(text: str, lookup: Lookup) -> Any:
    """As `fill_text`, but a string that is one whole placeholder takes the value with its type."""
    whole = PLACEHOLDER.fullmatch(text)
    return lookup(whole[1]) if whole else fill_text(text, lookup)
