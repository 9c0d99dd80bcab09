"""Quick deep copies. Most of an episode is a backend copying its fixtures or its state."""

import copy
import io
import pickle
from collections.abc import Callable
from typing import Any

_general_copy = copy.deepcopy


class _NotPlain(Exception):
    pass


class _PlainPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Called for all but the exact built-in containers and scalars, so no object's own code runs."""
        raise _NotPlain


def frozen(value: Any) -> bytes | None:
    """Its pickle, if it is plain data."""
    try:
        _PlainPickler(written := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    except (_NotPlain, RecursionError):
        return None
    return written.getvalue()


def copier(value: Any) -> Callable[[], Any]:
    """Makes what `copy.deepcopy` would, of a value that is left alone. Plain data takes a third as long."""
    data = frozen(value)
    return lambda: pickle.loads(data) if data else _general_copy(value)


def deepcopy(x: Any, memo: dict[int, Any] | None = None) -> Any:
    """Stands in for `copy.deepcopy`. A caller with a memo is part of a larger copy, and needs it filled."""
    return copier(x)() if memo is None else _general_copy(x, memo)
