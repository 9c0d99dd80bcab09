"""What uploads and downloads share: the remote's layout, and moving many things at once."""

from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

from msgspec import Struct

from store.connection import Connection
from store.digests import ActionKey, Digest, digest_of
from store.engine import Progress
from store.local import Store

T = TypeVar("T")

AT_ONCE = 48


def object_name(digest: Digest) -> str:
    return f"objects/{digest[:2]}/{digest[2:]}"


def action_name(key: ActionKey) -> str:
    return f"actions/{key[:2]}/{key[2:]}"


def run_name(run_id: str) -> str:
    return f"runs/{digest_of(run_id.encode())}"


class Moved(Struct):
    """What had to be moved. The rest was there already."""

    files: int = 0
    bytes: int = 0


class Transfers:
    def __init__(self, store: Store, connection: Connection) -> None:
        self.store = store
        self.connection = connection
        self.moved = Moved()
        self._pool = ThreadPoolExecutor(AT_ONCE)

    def each(
        self, label: str, move: Callable[[T], int | None], items: Collection[T], progress: Progress | None
    ) -> None:
        """`move` gives the size of what it moved. If one fails, the others still finish."""
        futures = [self._pool.submit(move, item) for item in items]
        for number, _ in enumerate(as_completed(futures), 1):
            if progress:
                progress(label, number, len(futures))
        for future in futures:
            if (size := future.result()) is not None:
                self.moved.files += 1
                self.moved.bytes += size

    def close(self) -> None:
        self.connection.fail("is closed")  # So that what is queued ends at once.
        self._pool.shutdown()
