"""`bfcl cache stats`, `fsck` and `gc`."""

from collections.abc import Sequence
from datetime import timedelta

from msgspec import Struct

from bfcl.api.workspace import StrPath, opened_store
from store import maintenance
from store.maintenance import Checked, Collected, Usage


class CacheStats(Struct, frozen=True):
    store: str
    bytes: int
    parts: dict[str, Usage]


def cache_stats(*, store: StrPath | None = None) -> CacheStats:
    with opened_store(store) as opened:
        parts = maintenance.usage(opened)
        parts = {name: part for name, part in parts.items() if part.bytes and name != "FORMAT"}
        return CacheStats(str(opened.root), sum(part.bytes for part in parts.values()), parts)


def cache_fsck(*, store: StrPath | None = None) -> Checked:
    """Hash every object and read every record and model reply, removing the damaged ones."""
    with opened_store(store) as opened:
        return maintenance.check(opened)


def cache_gc(
    *,
    max_size: int | None = None,
    max_age: timedelta | None = None,
    forget: Sequence[str] = (),
    replies: bool = False,
    store: StrPath | None = None,
) -> Collected:
    """Remove what no published run needs, down to a size in bytes or an age; with neither, all of it.

    `forget` names runs that need no longer be kept. Model replies are kept unless `replies` is set.
    """
    with opened_store(store) as opened:
        maintenance.forget(opened, [opened.runs.find(name) for name in forget])
        max_age_s = None if max_age is None else max_age.total_seconds()
        return maintenance.collect(opened, max_bytes=max_size, max_age_s=max_age_s, replies=replies)
