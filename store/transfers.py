"""What uploads and downloads share: the remote's layout, and moving many things at once."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

from store.actions import Record
from store.connection import Connection
from store.digests import ActionKey, Digest, digest_of
from store.engine import Progress
from store.local import Store
from store.remote import Shared
from store.replies import Replies
from store.runs import Run

T = TypeVar("T")

AT_ONCE = 48


def object_name(digest: Digest) -> str:
    return f"objects/{digest[:2]}/{digest[2:]}"


def action_name(key: ActionKey) -> str:
    return f"actions/{key[:2]}/{key[2:]}"


def reply_name(request_hash: str) -> str:
    digest = digest_of(request_hash.encode())
    return f"replies/{digest[:2]}/{digest[2:]}"


def run_name(run_id: str) -> str:
    return f"runs/{digest_of(run_id.encode())}"


class Transfers:
    def __init__(self, store: Store, connection: Connection) -> None:
        self.store = store
        self.connection = connection
        self.replies = Replies(store)
        self._files = self._bytes = 0
        self._pool = ThreadPoolExecutor(AT_ONCE)

    def each(
        self, label: str, move: Callable[[T], int | None], items: Iterable[T], progress: Progress | None
    ) -> None:
        """`move` gives a size, or None if nothing had to move. If one fails, the others still finish."""
        futures = [self._pool.submit(move, item) for item in items]
        for number, _ in enumerate(as_completed(futures), 1):
            if progress:
                progress(label, number, len(futures))
        sizes = [size for future in futures if (size := future.result()) is not None]
        self._files += len(sizes)
        self._bytes += sum(sizes)

    def shared(self, runs: Iterable[Run]) -> Shared:
        """What has had to be moved, for these runs."""
        return Shared(self.connection.remote.name, [run.id for run in runs], self._files, self._bytes)

    def requests(self, askers: Iterable[Record | Run]) -> set[str]:
        """The hashes of the requests whose replies these actions and runs used."""
        return {each for asker in askers if asker.replies for each in self.store.objects.get(asker.replies)}

    def close(self) -> None:
        self.connection.fail("is closed")  # So that what is queued ends at once.
        self._pool.shutdown()
