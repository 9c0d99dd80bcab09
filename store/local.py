"""A store on this machine, which any number of processes may use at once."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from store.actions import ActionCache
from store.disk import locked, unique_name, write_whole
from store.errors import FAILURE, Error
from store.objects import Objects
from store.runs import Runs

FORMAT = 1
_FORMAT_FILE = "FORMAT"


class Store:
    """The parts of a store, as one session sees them. Workers join a session by its scratch directory."""

    def __init__(self, root: Path, scratch: Path) -> None:
        self.root = root
        self.scratch = scratch
        self.objects = Objects(root / "objects", scratch)
        self.actions = ActionCache(root / "actions", scratch)
        self.runs = Runs(root / "runs", scratch)


@contextmanager
def open_store(root: str | os.PathLike[str] | None = None) -> Iterator[Store]:
    """Begin a session on the store at `root`, else `BFCL_STORE`, else the user's cache directory."""
    folder = Path(root or os.environ.get("BFCL_STORE") or _default_root()).expanduser().resolve()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # Objects hold fixtures and held-out rows.
    # The lock on a scratch directory tells the collector that its session is alive.
    scratch = folder / "sessions" / unique_name()
    _check_format(folder)
    scratch.mkdir(parents=True)
    with locked(scratch, wait=True):
        try:
            (scratch / "began").touch()
            yield Store(folder, scratch)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _default_root() -> Path:
    from platformdirs import user_cache_path

    return user_cache_path("bfcl")


def _check_format(folder: Path) -> None:
    marker = folder / _FORMAT_FILE
    if not marker.exists():
        with locked(folder, wait=True):
            _create(marker)
    found = marker.read_text(errors="replace").strip()
    if found != str(FORMAT):
        cause = f"the store has format {found!r}, and this version reads format {FORMAT}"
        raise Error.at(marker, cause, "Upgrade bfcl, or choose another store with --store.", status=FAILURE)


def _create(marker: Path) -> None:
    if marker.exists():
        return
    # The collector deletes files, so it must never be pointed at someone's own directory.
    if any(
        not entry.name.startswith(".") and entry.name != "lost+found" for entry in marker.parent.iterdir()
    ):
        raise Error.at(marker.parent, "is neither a store nor empty", "Choose a new directory for the store.")
    write_whole(marker, f"{FORMAT}\n".encode())
