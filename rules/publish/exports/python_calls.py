"""Calls spelled as Python, the form of Berkeley's ground truth."""

import json
import keyword
import unicodedata
from functools import lru_cache

from rules.publish.exports.rows import ExpectedCall, Row


def ground_truth(row: Row) -> list[list[str]]:
    return [[spell(row.expected_tool_calls[index]) for index in turn.calls] for turn in row.turns()]


def spell(call: ExpectedCall) -> str:
    return f"{call.function_name}({', '.join(_argument(name, text) for name, text in call.arguments)})"


def is_python_name(name: str) -> bool:
    """Python reads an identifier in its NFKC form, which must be the name itself."""
    is_reserved = keyword.iskeyword(name) or name == "__debug__"
    return name.isidentifier() and not is_reserved and unicodedata.is_normalized("NFKC", name)


@lru_cache(4096)
def _argument(name: str, text: str) -> str:
    value = json.loads(text)
    return f"{name}={value!r}" if is_python_name(name) else f"**{ {name: value}!r}"
