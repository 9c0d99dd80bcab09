"""Following `$ref` in a tool's schema, which need not be sound."""

from collections.abc import Iterator
from itertools import count
from typing import Any
from urllib.parse import unquote

from rules.canonical import Json
from rules.documents.text import MAX_DEPTH

MAX_APPLIED = 10_000  # Through references, a short schema can apply any number to one value.
CHOICES = ("allOf", "anyOf", "oneOf")


class BadReference(Exception):
    """Its arguments are the cause and the mend."""


def resolve(root: Json, reference: str) -> Any:
    """The target of a `#/...` pointer. Raises LookupError for any other reference."""
    if reference != "#" and not reference.startswith("#/"):
        raise LookupError(reference)
    target: Any = root
    for piece in unquote(reference).split("/")[1:]:
        key = piece.replace("~1", "/").replace("~0", "~")
        if not isinstance(target, dict | list) or (isinstance(target, list) and not key.isdecimal()):
            raise LookupError(reference)
        target = target[key] if isinstance(target, dict) else target[int(key)]
    return target


def applied(root: Json, schema: Any, keywords: tuple[str, ...] = CHOICES) -> list[Json]:
    """The schema, and all that `$ref` and these keywords apply to the same value. Raises BadReference."""
    steps = count(1)

    def walk(node: Any, within: tuple[int, ...]) -> Iterator[Json]:
        if not isinstance(node, dict):
            return
        # Recursion through a property or an item ends with the value. This kind would not.
        if id(node) in within:
            raise BadReference("a `$ref` leads back to itself", "Break the cycle.")
        if len(within) > MAX_DEPTH or next(steps) > MAX_APPLIED:
            cause = f"more than {MAX_APPLIED:,} schemas, or a chain of over {MAX_DEPTH}, apply to one value"
            raise BadReference(cause, "Use fewer references.")
        yield node
        children = [_target(root, node["$ref"])] if "$ref" in node else []
        for held in map(node.get, keywords):
            children += held if isinstance(held, list) else [held]
        for child in children:
            yield from walk(child, (*within, id(node)))

    return list(walk(schema, ()))


def _target(root: Json, reference: object) -> Any:
    try:
        if isinstance(target := resolve(root, str(reference)), dict | bool):
            return target
    except LookupError:
        pass
    raise BadReference(
        "a `$ref` leads nowhere", "Point it into this tool's own parameters, as in #/$defs/name."
    )
