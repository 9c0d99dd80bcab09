"""Writes that survive a crash, and locks that do not."""

import fcntl
import os
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path


def unique_name() -> str:
    return os.urandom(12).hex()


def flush(path: Path) -> None:
    """Make a file's bytes, or a directory's entries, durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def move_into_place(source: Path, target: Path) -> None:
    try:
        source.replace(target)
    except FileNotFoundError:
        target.parent.mkdir(parents=True, exist_ok=True)
        source.replace(target)


def write_whole(target: Path, data: bytes, *, scratch: Path | None = None, durable: bool = True) -> None:
    """Readers see the old file or the new one, never a part. `scratch` is on the same file system."""
    draft = (scratch or target.parent) / f".{unique_name()}.tmp"
    try:
        draft.write_bytes(data)
        if durable:
            flush(draft)
        move_into_place(draft, target)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


@contextmanager
def locked(path: Path, *, wait: bool = False, shared: bool = False) -> Iterator[None]:
    """Hold a lock that ends with the process. Raises BlockingIOError if it is taken and `wait` is off."""
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


def files_below(root: Path, skip: Container[str] = ()) -> Iterator[str]:
    """The relative name of everything but directories. Links are listed, not followed."""
    try:
        entries = [entry for entry in os.scandir(root) if entry.name not in skip]
    except (FileNotFoundError, NotADirectoryError):
        return
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from (f"{entry.name}/{name}" for name in files_below(root / entry.name, skip))
        else:
            yield entry.name


def digests_below(root: Path) -> Iterator[str]:
    """The digests that name the files of a part of the store. A file browser leaves others there."""
    return (name[:2] + name[3:] for name in files_below(root) if len(name) == 65 and name[2] == "/")
