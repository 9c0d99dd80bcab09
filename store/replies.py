"""Replies that cost money, by the hash of their request. They outlive upgrades and garbage collection."""

from collections.abc import Callable, Iterable
from pathlib import Path

from store.actions import Origin
from store.digests import digest_of
from store.disk import write_whole
from store.local import Store

Borrow = Callable[[set[str]], Origin]  # Brings what a remote has of these into the store, and says whence.


class Replies:
    """A record is a checksum over the request's hash and the reply, a newline, and the reply."""

    def __init__(self, store: Store) -> None:
        self.root = store.root / "replies"
        self._scratch = store.scratch

    def get(self, request_hash: str) -> bytes | None:
        """Damage is a miss."""
        try:
            checksum, _, reply = self.location(request_hash).read_bytes().partition(b"\n")
        except FileNotFoundError:
            return None
        return reply if checksum == _checksum(request_hash, reply) else None

    def put(self, request_hash: str, reply: bytes) -> None:
        record = _checksum(request_hash, reply) + b"\n" + reply
        write_whole(self.location(request_hash), record, scratch=self._scratch, durable=False)

    def location(self, request_hash: str) -> Path:
        name = digest_of(request_hash.encode())
        return Path(f"{self.root}/{name[:2]}/{name[2:]}")


class ActionReplies(Replies):
    """As one action sees them: the remote's too. Those that it uses are noted, to go with its record."""

    def __init__(self, store: Store, borrow: Borrow | None = None) -> None:
        super().__init__(store)
        self.used: set[str] = set()
        self.origin: Origin = "local"
        self._borrow = borrow
        self._sought: set[str] = set()

    def prefetch(self, request_hashes: Iterable[str]) -> None:
        """Ask the remote for many at once, where `get` would ask for one at a time."""
        if self._borrow and (new := set(request_hashes) - self._sought):
            if (origin := self._borrow(new)) != "local":
                self.origin = origin
            self._sought |= new

    def get(self, request_hash: str) -> bytes | None:
        self.prefetch([request_hash])
        if (reply := super().get(request_hash)) is not None:
            self.used.add(request_hash)
        return reply

    def put(self, request_hash: str, reply: bytes) -> None:
        super().put(request_hash, reply)
        self.used.add(request_hash)


def _checksum(request_hash: str, reply: bytes) -> bytes:
    return digest_of(request_hash.encode() + reply).encode()
