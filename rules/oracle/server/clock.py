"""The witness's wall clock. Two replays are milliseconds apart, so a date or a whole second would agree."""

import gc
import time
from collections.abc import Callable
from datetime import UTC, date, datetime
from typing import Any

_AHEAD_S = 24 * 3600 + 3600 + 60 + 1  # Another day, hour, minute and second.


def set_ahead() -> None:
    real_ns = time.time_ns

    def now_ns() -> int:
        return real_ns() + _AHEAD_S * 10**9

    def now() -> float:
        return now_ns() / 1e9

    readers: dict[str, Callable[..., Any]] = {
        "time": now,
        "time_ns": now_ns,
        "gmtime": _defaulting(time.gmtime, 0, now),
        "localtime": _defaulting(time.localtime, 0, now),
        "ctime": _defaulting(time.ctime, 0, now),
        "asctime": _defaulting(time.asctime, 0, lambda: time.localtime()),
        "strftime": _defaulting(time.strftime, 1, lambda: time.localtime()),
    }
    # Static, since a built-in function that is kept on a class, as `logging` does, is not bound.
    vars(time).update({name: staticmethod(reader) for name, reader in readers.items()})
    _replace(date, "today", lambda cls: cls.fromtimestamp(now()))
    _replace(datetime, "now", lambda cls, tz=None: cls.fromtimestamp(now(), tz))
    _replace(datetime, "utcnow", lambda cls: cls.fromtimestamp(now(), UTC).replace(tzinfo=None))


def _defaulting(real: Callable[..., Any], position: int, present: Callable[[], Any]) -> Callable[..., Any]:
    """`real`, whose argument at `position` means the present if it is left out."""

    def reader(*given: Any) -> Any:
        return real(*given[:position], present()) if given[position:] in ((), (None,)) else real(*given)

    return reader


def _replace(kind: type, name: str, method: Callable[..., Any]) -> None:
    """In the type itself, which refuses `setattr`. A subclass in its place would fail `isinstance`."""
    (attributes,) = gc.get_referents(vars(kind))
    attributes[f"_real_{name}"] = attributes.get(name)  # Kept alive: the interpreter may have cached it.
    attributes[name] = classmethod(method)
