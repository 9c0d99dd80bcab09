"""Paths such as `items.-1.id`, which pick a scalar out of a tool result."""

import re
from typing import Any


class NoSuchValue(Exception):
    """This result has nothing usable there. Another may."""


def follow(result: Any, path: str) -> Any:
    """Raises ValueError if the path treats a list as an object, which no result will mend."""
    if isinstance(result, dict) and "error" in result:
        raise NoSuchValue("the call returned an error")
    value = result
    for piece in path.split("."):
        if isinstance(value, list):
            if not re.fullmatch(r"[-+]?[0-9]{1,18}", piece):
                raise ValueError(f"`{piece}` in the path {path} is no index, but a list is there")
            if not -len(value) <= int(piece) < len(value):
                raise NoSuchValue(f"index {piece} is out of range")
            value = value[int(piece)]
        elif isinstance(value, dict) and piece in value:
            value = value[piece]
        else:
            raise NoSuchValue(f"there is no `{piece}`")
    if isinstance(value, dict | list):
        raise NoSuchValue("it leads to a list or an object")
    return value
