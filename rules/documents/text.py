"""Text and JSON as people save them."""

import io
import json
from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from rules.canonical import canonical
from store.errors import Error

MAX_BYTES = 1 << 30
MAX_DEPTH = 64
TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep"
NO_BREAK_MEND = "Replace the no-break spaces (U+00A0) on that line with plain ones."

_JSON_MEND = "JSON needs double quotes, and allows no comments and no comma after the last item."
# What pasting from a web page, a chat or a word processor brings along. Some of it cannot be seen.
_STRAYS = {
    "\u00a0": NO_BREAK_MEND,
    "```": "Remove the ``` lines of the Markdown code block.",
    "“": "Replace the curly quotes with straight ones.",
}


def read_file(path: Path, mend: str = "") -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise Error.at(path, f"holds more than {MAX_BYTES:,} bytes", "Check that it is the right file.")
        return path.read_bytes()
    except OSError as error:
        raise Error.at(path, f"cannot be read: {error.strerror}", mend) from None


def decode_text(data: bytes, name: str) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Error.at(f"{name}:{line}", "is not UTF-8 text", "Save the file as UTF-8.") from None


def parse_json(data: bytes, name: str) -> Any:
    text = decode_text(data, name)
    try:
        value = json.loads(text, parse_constant=_refuse_constant, object_pairs_hook=partial(_object, name))
        if nests_too_deep(value):
            raise RecursionError
        canonical(value).encode()
    except json.JSONDecodeError as error:
        if not text.strip():
            raise Error.at(name, "is empty", "Fill it in.") from None
        mend = stray_character(text[error.pos : error.pos + 3]) or _JSON_MEND
        raise Error.at(f"{name}:{error.lineno}", f"is not JSON: {error.msg}", mend) from None
    except RecursionError:
        raise Error.at(name, TOO_DEEP, "Flatten the data.") from None
    except ValueError as error:
        mend = "Use finite numbers and whole Unicode characters."
        raise Error.at(name, f"holds a value that is not JSON: {error}", mend) from None
    return value


def stray_character(text: str) -> str | None:
    """The mend for text that is wrong because of how it was pasted."""
    return next((mend for stray, mend in _STRAYS.items() if stray in text), None)


def nests_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [
            each.values() if type(each) is dict else each for each in level if type(each) in (dict, list)
        ]
        if not containers:
            return False
        level = [child for container in containers for child in container]
    return True


def closest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    from difflib import get_close_matches

    by_folded = {name.lower(): name for name in known}
    matches = get_close_matches(word.lower(), by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def suggestion(word: str, known: Iterable[str]) -> str:
    """The mend for a name that is not among the known ones."""
    names = list(known)
    if match := closest(word, names):
        return f"Did you mean `{match}`?"
    return f"Use one of: {first_few(names, 20)}." if names else "Declare it first."


def first_few(names: list[str], most: int) -> str:
    return ", ".join(names if len(names) <= most else [*names[:most], "..."])


def _object(name: str, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise Error.at(name, f"the key `{key}` is repeated in {canonical(fields):.80}", "Keep one of them.")
    return fields


def _refuse_constant(word: str) -> NoReturn:
    raise ValueError(word)
