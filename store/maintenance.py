"""Measuring, checking and shrinking a store, while others may be using it."""

import os
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from store.digests import ActionKey, Digest, refs_in
from store.disk import digests_below, files_below, locked
from store.local import Store
from store.objects import Damaged
from store.provenance import drop_index
from store.replies import Replies
from store.runs import Run


class Usage(Struct, frozen=True):
    files: int = 0
    bytes: int = 0


class Checked(Struct, frozen=True):
    """Damaged objects, and records that are damaged or have lost an output, are removed: they were misses."""

    objects: int
    actions: int
    damaged_objects: list[Digest]
    removed_actions: list[ActionKey]
    incomplete_runs: list[str]
    unreadable_runs: int  # Removed too: `bfcl log` had lost them, and gc no longer kept their files.
    damaged_replies: int  # Removed too. A `*_io_cache.jsonl` or a remote may still hold them.

    @property
    def is_sound(self) -> bool:
        lost = self.damaged_objects or self.removed_actions or self.incomplete_runs
        return not (lost or self.unreadable_runs or self.damaged_replies)


class Collected(Struct, frozen=True):
    removed: Usage
    remaining_bytes: int


def usage(store: Store) -> dict[str, Usage]:
    """By part of the store."""
    files, sizes = Counter[str](), Counter[str]()
    for name, status in _statuses(store.root):
        part = name.replace(".", "/").partition("/")[0]
        files[part] += 1
        sizes[part] += status.st_size
    return {part: Usage(files[part], sizes[part]) for part in sorted(files)}


def check(store: Store) -> Checked:
    objects, keys = store.objects, list(store.actions)
    digests = list(map(Digest, digests_below(objects.root)))
    damaged = [
        digest for digest in digests if not objects.is_intact(digest) and _remove(objects.location(digest))
    ]

    def are_present(wanted: list[Digest]) -> bool:
        return all(objects.location(digest).exists() for digest in objects.closure(wanted))

    removed = [key for key in keys if not ((record := store.actions.get(key)) and are_present(record.made()))]
    for key in removed:
        store.actions.evict(key)
    incomplete = [run.id for run in store.runs.all() if not are_present(refs_in(run))]
    paths = [store.runs.root / name for name in files_below(store.runs.root) if not name.startswith(".")]
    return Checked(
        objects=len(digests),
        actions=len(keys),
        damaged_objects=damaged,
        removed_actions=removed,
        incomplete_runs=incomplete,
        unreadable_runs=sum(store.runs.read(path) is None and _remove(path) for path in paths),
        damaged_replies=sum(map(_remove, Replies(store).damaged())),
    )


def forget(store: Store, runs: list[Run]) -> None:
    """Stop keeping these runs."""
    for run in runs:
        store.runs.location(run.id).unlink(missing_ok=True)
    if runs:
        drop_index(store)


def collect(
    store: Store, *, max_bytes: int | None = None, max_age_s: float | None = None, replies: bool = False
) -> Collected:
    """Remove what no run needs, least recently used first: what is too old, then down to the size.

    With neither limit, all of it goes. Whatever a live session has touched stays, and so do model replies
    unless `replies` is set.
    """
    horizon = sweep_sessions(store)
    rooted = {path for run in store.runs.all() for path in _needs(store, run)}
    roots = [store.actions.root, store.objects.root, *([Replies(store).root] if replies else [])]
    loose = sorted(
        (status.st_mtime, status.st_size, path)
        for root in roots
        for name, status in _statuses(root)
        if (path := root / name) not in rooted
    )
    remaining = sum(part.bytes for part in usage(store).values())
    if max_bytes is None and max_age_s is None:
        max_age_s = 0
    too_old = 0 if max_age_s is None else time.time() - max_age_s
    files = freed = 0
    for used_at, size, path in loose:
        is_wanted = used_at < too_old or (max_bytes is not None and remaining - freed > max_bytes)
        with suppress(FileNotFoundError):
            # Looked at again, since a build may have taken it up in the meantime.
            if is_wanted and path.stat().st_mtime < horizon and _remove(path):
                files, freed = files + 1, freed + size
    return Collected(Usage(files, freed), remaining - freed)


def _needs(store: Store, run: Run) -> Iterator[Path]:
    """A run's files, and the actions behind them, so that the next edit still rebuilds little."""
    steps = []
    with suppress(Damaged, msgspec.DecodeError):
        steps = store.objects.get(run.trace)
    # Where a run came from a remote, the whole build's record is the only one that is here.
    whole = store.actions.get(run.whole) if run.whole else None
    digests = run.objects(steps).union(whole.outputs if whole else ())
    yield from map(store.actions.location, run.keys(steps))
    yield from map(store.objects.location, store.objects.closure(digests))


def sweep_sessions(store: Store) -> float:
    """Clear what dead sessions left, and say when the oldest live one began."""
    began = [(store.scratch / "began").stat().st_mtime]
    for folder in store.scratch.parent.iterdir():
        with suppress(FileNotFoundError):
            started = (folder / "began").stat().st_mtime  # It appears only once the lock is held.
            try:
                with locked(folder):
                    shutil.rmtree(folder, ignore_errors=True)
            except BlockingIOError:
                began.append(started)
    return min(began)


def _statuses(root: Path) -> Iterator[tuple[str, os.stat_result]]:
    for name in files_below(root):
        with suppress(FileNotFoundError):
            yield name, (root / name).lstat()


def _remove(path: Path) -> bool:
    try:
        path.unlink()
    except FileNotFoundError:
        return False
    return True
