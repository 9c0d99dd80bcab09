"""Digests of a backend's state."""

import hashlib
from typing import Any

from .copies import frozen
from .lines import encoded


class Digester:
    """An episode leaves most fixture tables alone, and seeing that is quicker than encoding them."""

    def __init__(self, fixtures: Any) -> None:
        tables = fixtures.items() if isinstance(fixtures, dict) else ()
        self._tables = {name: (frozen(rows), _digest(rows)) for name, rows in tables}

    def digest(self, state: Any) -> str:
        """Equal for states whose canonical JSON is equal."""
        if isinstance(state, dict):
            state = {name: self._folded(name, part) for name, part in state.items()}
        return _digest(state)

    def _folded(self, name: str, part: Any) -> Any:
        if name not in self._tables:
            return part
        pristine, digest = self._tables[name]
        return digest if isinstance(part, list) and frozen(part) == pristine else _digest(part)


def _digest(value: Any) -> str:
    return hashlib.blake2b(encoded(value), digest_size=16).hexdigest()
